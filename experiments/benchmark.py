"""Times an experiment's training loop. Training flags follow `--`.

python -m experiments.benchmark --experiment=dqn --game=Alien -- --hidden_units=1024
"""

import dataclasses
import json
from pathlib import Path

import experiments
from dar_jax.benchmarks import dry_run, traces
from dar_jax.benchmarks.timing import Benchmark
from dar_jax.core import Metrics
from dar_jax.settings import Settings, setting
from dar_jax.storage import archive
from dar_jax.training import cli


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Settings):
    experiment: str = setting("dfdqn", "Any training binary, or a module of your own.")
    game: str | None = setting(None, "By default, the experiment's.")
    preset: str | None = setting(None, "By default, the experiment's.")
    seeds: tuple[int, ...] = setting((), "Time as many runs as these, trained together.")
    seconds: float = setting(4, "Length of each timed round.", low=0)
    rounds: int = setting(3, "Timed rounds; the median and range are given.", low=1)
    evaluation: bool = setting(False, "Also time one evaluation of --eval_decisions.")
    compile_for: str | None = setting(
        None,
        "In place of timing, compile for this GPU, which need not be here.",
        choices=tuple(dry_run.DEVICES),
    )
    json: str | None = setting(None, "Also write the figures to this file.")
    trace: str | None = setting(None, "Write an XLA profile to this folder.")


def table(r: Metrics) -> str:
    def rate(name: str) -> str:
        low, high = r["range"][name]
        return f"{r[name]:,.0f} ({low:,.0f} to {high:,.0f})"

    rows = {
        "Experiment": f"{r['experiment']} ({r['preset']}) on {r['game']}",
        "Hardware": f"{r['device']}; {r['cpus']} CPUs, {r['processor']}",
        "Versions": ", ".join(f"{name} {version}" for name, version in r["versions"].items()),
        "Compiling": f"{r['compile_seconds']:.1f} s",
        "Decisions/s": rate("decisions_per_s"),
        "Frames/s": rate("frames_per_s"),
        "Updates/s": rate("updates_per_s"),
        "Bare emulator": f"{rate('emulator_frames_per_s')} frames/s; "
        f"training reaches {r['share_of_emulator']:.0%}",
        "Split": ", ".join(f"{name} {share:.0%}" for name, share in r["split"].items()),
        "An update": f"{r['update_seconds'] * 1e3:.1f} ms for {r['update_flops'] / 1e9:.2f} GFLOP: "
        f"{r['update_flops_per_s'] / r['peak_flops_per_s']:.0%} of the "
        f"{r['peak_flops_per_s'] / 1e9:,.0f} GFLOPS peak",
        "Peak memory": f"{r['peak_memory_bytes'] / 1e9:.2f} GB",
    }
    if "evaluation_frames_per_s" in r:
        frames = r["evaluation_frames_per_s"]
        rows["Evaluation"] = (
            f"{frames:,.0f} frames/s, {frames / r['emulator_frames_per_s']:.0%} of the emulator"
        )
    return "\n".join(f"{name:<15}{value}" for name, value in rows.items())


def programs_table(r: Metrics) -> str:
    lines = [
        f"{'Program':<22}{'Temporary MB':>13}{'Kernels':>9}{'Loops':>7}{'Unknown trip counts':>21}"
    ]
    for x in r["programs"]:
        counts = f"{x['kernels']:>9}{x['loops']:>7}{x['unknown_trip_counts']:>21}"
        lines.append(f"{x['name']:<22}{x['temporary_bytes'] / 1e6:>13,.1f}{counts}")
    rates = [
        f"{r[k]:.3g} {k.removesuffix('_per_decision').replace('_', ' ')}"
        for k in r
        if k.endswith("_per_decision")
    ]
    memory = f"{r['needed_bytes'] / 1e9:.1f} GB of the {r['available_bytes'] / 1e9:.1f} GB"
    lines += [
        f"Per decision: {', '.join(rates)}.",
        f"It needs {memory} that JAX takes on an {r['device']}.",
    ]
    return "\n".join(lines + [f"Fault: {fault}" for fault in r["faults"]])


def timed(options: Options, benchmark: Benchmark, trace_folder: Path | None) -> Metrics:
    results = benchmark.measure(options.seconds, options.rounds)
    if options.evaluation:
        results["evaluation_frames_per_s"] = benchmark.evaluation()
    print(table(results))
    if trace_folder:
        results["traced_decisions"] = decisions = benchmark.trace(trace_folder)
        results["costliest"] = traces.summarise(trace_folder, benchmark.operation_names()).costliest
        print(f"\nThe costliest operations of {decisions:,} decisions, traced in {trace_folder}:")
        for name, seconds in results["costliest"]:
            print(f"{seconds * 1e3:10.1f} ms  {name}")
    return results


def main(options: Options, arguments: list[str]) -> int:
    base = experiments.find(options.experiment)
    flags = cli.training_flags([base], arguments)
    chosen = {"preset": options.preset, **({"game": options.game} if options.game else {}), **flags}
    experiment = base.override(**chosen)
    json_path, trace_folder = cli.output_file(options.json), cli.output_folder(options.trace)
    runs = len(set(options.seeds)) or 1
    if options.compile_for:
        results = dry_run.compile_for(options.compile_for, [experiment] * runs)
        print(programs_table(results))
    else:
        results = timed(options, Benchmark(experiment, runs), trace_folder)
    if json_path:
        with archive.replacing(json_path) as file:
            file.write(json.dumps(results, indent=2).encode())
    return int(bool(results.get("faults")))


if __name__ == "__main__":
    cli.tool(Options, main, passes_on=True)
