"""Run each task at the model's full window and at 32k, with each strategy, and print the solve rates.

Other arguments go to `harbor run`, such as --dataset, --path, --n-tasks, --n-attempts and --n-concurrent.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harbor.models.job.config import JobConfig
from harbor.models.trial.config import AgentConfig
from harbor.models.trial.result import TrialResult

from longhaul_agent import Longhaul, Options, Session, Strategy

WINDOWS = (None, 32_000)
STRATEGIES: tuple[Strategy, ...] = ("summary", "prune", "delete")
COLUMNS = ("Window", "Strategy", "Solved", "Rate", "Incomplete", "Errors", "Compactions", "Input", "Output", "Cost")


class Arguments(argparse.Namespace):
    model: str
    max_cost: float
    config_file: Path | None
    output: Path


def parse_arguments() -> tuple[Arguments, list[str]]:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__, allow_abbrev=False)
    parser.add_argument("-m", "--model", required=True, help="as Harbor names it: PROVIDER/NAME")
    parser.add_argument("--max-cost", required=True, type=float, help="US dollars for each trial; 0 for no limit")
    parser.add_argument("--config-file", type=Path, help="a config.toml for agentctl, as for a model's prices")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("jobs", time.strftime("%Y-%m-%d-%H%M%S")),
        help="the job's folder; naming an earlier one finishes that job",
    )
    arguments, others = parser.parse_known_args(namespace=Arguments())
    if arguments.max_cost < 0:
        parser.error("--max-cost cannot be negative")
    if arguments.config_file and not arguments.config_file.is_file():
        parser.error(f"--config-file: {arguments.config_file} is not a file")
    return arguments, others


def run_job(arguments: Arguments, variants: list[Options], others: list[str]) -> int:
    """One job holds every variant, so that they meet the provider at the same time."""
    agents = [
        AgentConfig(
            import_path=Longhaul.import_path(),
            model_name=arguments.model,
            kwargs=options.model_dump(mode="json", exclude_defaults=True),
        )
        for options in variants
    ]
    job = JobConfig(jobs_dir=arguments.output.parent, job_name=arguments.output.name, agents=agents)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        file.write(job.model_dump_json(include={"jobs_dir", "job_name", "agents"}))
        file.flush()
        with subprocess.Popen(["harbor", "run", "--config", file.name, *others], stdout=sys.stderr) as harbor:
            # Harbor gets a Ctrl-C from the terminal itself. Either way it needs time to remove its containers.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, lambda *_: harbor.terminate())
            return harbor.wait()


def row(options: Options, trials: list[TrialResult]) -> list[str]:
    """A trial with no verdict counts as unsolved."""
    rewards = [trial.verifier_result.rewards or {} for trial in trials if trial.verifier_result]
    solved = sum(reward.get("reward") == 1 for reward in rewards)
    agent_results = [step.agent_result for trial in trials for step in trial.step_results or []]
    agent_results += [trial.agent_result for trial in trials]
    runs = [run for run in agent_results if run and run.metadata]
    sessions = [Session.model_validate(run.metadata) for run in runs]
    costs = [run.cost_usd for run in runs if run.cost_usd is not None]
    return [
        f"{options.context_window:,}" if options.context_window else "full",
        str(options.strategy),
        f"{solved}/{len(trials)}",
        f"{solved / len(trials):.0%}" if trials else "-",
        str(sum(session.outcome == "OUTCOME_INCOMPLETE" for session in sessions)),
        str(sum(trial.exception_info is not None for trial in trials)),
        str(sum(session.compactions for session in sessions)),
        f"{sum(run.n_input_tokens or 0 for run in runs):,}",
        f"{sum(run.n_output_tokens or 0 for run in runs):,}",
        f"${sum(costs):.2f}" if len(costs) == len(runs) else "unknown",
    ]


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(COLUMNS, *rows, strict=True)]
    for cells in [COLUMNS, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), "|")


def main() -> int:
    arguments, others = parse_arguments()
    variants = [
        Options(context_window=window, strategy=way, max_cost=arguments.max_cost, config_file=arguments.config_file)
        for window in WINDOWS
        for way in STRATEGIES
    ]
    status = run_job(arguments, variants, others)
    trials = [TrialResult.model_validate_json(path.read_bytes()) for path in arguments.output.glob("*/result.json")]
    if not trials:
        return status

    def trials_of(options: Options) -> list[TrialResult]:
        return [trial for trial in trials if Options.model_validate(trial.config.agent.kwargs) == options]

    print_table([row(options, trials_of(options)) for options in variants])
    for trial in trials:
        if error := trial.exception_info:
            last_line = error.exception_message.strip().rpartition("\n")[2]
            print(f"{trial.trial_name}: {error.exception_type}: {last_line!r}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
