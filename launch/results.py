"""Makes the tables and figures of docs/results.md anew from docs/data.

python launch/results.py [--add=runs/STUDY] [--clip=game.mp4]
"""

import dataclasses
import subprocess
from pathlib import Path

import imageio_ffmpeg

from dar_jax import Run
from dar_jax.analysis import figures
from dar_jax.settings import Settings, setting
from dar_jax.training import cli
from experiments.studies import page, tasks

DOCS = Path(__file__).parent.parent / "docs"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    add: tuple[str, ...] = setting(
        (), "Folders from experiments.study. Finished runs are copied to docs/data."
    )
    clip: str | None = setting(None, "An MP4 file from `evaluate --video`, for the README's clip.")
    maps: tuple[str, ...] = setting(
        (), "A MountainCar run and a Pendulum run, to draw their repeats."
    )


def clip(video: Path) -> None:
    """The first 20 seconds, at half size and in few colours, so that the file stays small."""
    shrink = "fps=15,scale=iw/2:-1:flags=area,split[a][b];[a]palettegen=32[p];[b][p]paletteuse=none"
    ffmpeg = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", "-t", "20"]
    subprocess.run([*ffmpeg, "-i", str(video), "-vf", shrink, str(DOCS / "clip.gif")], check=True)


def main(options: Options) -> None:
    if options.clip:
        clip(Path(options.clip).expanduser().absolute())
    if options.maps:
        figure = tasks.repeat_maps(*map(Run, options.maps))
        (DOCS / "repeat_maps.png").write_bytes(figures.render(figure, "png"))
    for folder in options.add:
        page.record(Path(folder).expanduser(), DOCS)
    page.write(DOCS)


if __name__ == "__main__":
    cli.tool(Options, main)
