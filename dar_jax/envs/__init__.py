"""Games that take an action and a repeat."""

import contextlib
import ctypes

# MuJoCo can draw only if the system's EGL is loaded before EnvPool's own copy.
with contextlib.suppress(OSError):
    ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
