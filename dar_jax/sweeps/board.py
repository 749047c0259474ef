"""Shows the state of each run of a sweep as it changes."""

from collections.abc import Sequence

from dar_jax.sweeps.plan import Job


class Board:
    def __init__(self, jobs: Sequence[Job]):
        self._states: dict[str, str] = {}
        self._total = len(jobs)
        self.failures = 0

    def show(self, job: Job, state: str) -> None:
        if state == "running":
            state += f" {job.share_done():.0%}"
        if self._states.get(job.folder.name) != state:
            self._states[job.folder.name] = state
            done = sum(s == "finished" for s in self._states.values())
            print(f"[{done}/{self._total}] {job.folder.name}: {state}", flush=True)

    def ended(self, job: Job) -> None:
        """Judges a job by its folder, since a scheduler may have forgotten its exit status."""
        if job.finished():
            return self.show(job, "finished")
        self.failures += 1
        lines = job.log.read_text(errors="replace").strip().splitlines() if job.log.exists() else []
        self.show(job, f"FAILED, see {job.log}" + (f"\n    {lines[-1]}" if lines else ""))
