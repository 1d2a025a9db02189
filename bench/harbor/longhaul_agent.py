"""Longhaul as an agent of Harbor's. agentctl runs on the host, and only the model's commands run in the container."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Literal, override

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import NonZeroAgentExitCodeError
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.environments.docker.docker import DockerEnvironment, _sanitize_docker_compose_project_name
from harbor.models.agent.context import AgentContext, ModelUsage
from pydantic import BaseModel, Field, FilePath, PositiveInt, TypeAdapter

type Strategy = Literal["summary", "prune", "delete"]

EXIT_DONE, EXIT_INCOMPLETE = 0, 3
SECONDS_TO_STOP = 30


class Options(AgentOptions):
    """What `--agent-kwarg` takes."""

    context_window: PositiveInt | None = Field(default=None, description="In tokens. By default, the model's own.")
    strategy: Strategy | None = Field(default=None, description="The way to compact.")
    max_cost: float | None = Field(default=None, ge=0, description="The most US dollars for one trial.")
    config_file: FilePath | None = Field(default=None, description="A config.toml for agentctl.")
    flags: list[str] = Field(default=[], description="Further arguments for `agentctl run`.")


class Totals(BaseModel):
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0
    unpriced_requests: int = 0


class Session(BaseModel):
    """An entry of `agentctl sessions list --json`, which becomes the trial's metadata."""

    id: str
    model: str = ""
    outcome: str = ""
    outcome_reason: str = ""
    compactions: int = 0
    totals: Totals = Totals()


class Longhaul(BaseAgent):
    capabilities = AgentCapabilities(atif=True, reasoning_effort=True)
    options_model = Options
    options: Options

    _data_dir: Path | None = None

    @staticmethod
    @override
    def name() -> str:
        return "longhaul"

    @override
    def version(self) -> str:
        return subprocess.check_output([find_agentctl(), "--version"], text=True).split()[-1]

    @override
    async def setup(self, environment: BaseEnvironment) -> None:
        """Nothing is installed in the container."""

    @override
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        self._data_dir = None
        container = await find_container(environment)
        await require_own_user_and_folder(environment, container)
        engine = await docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
        # Beside logs_dir, not in it: the container mounts that one.
        self._data_dir = Path(tempfile.mkdtemp(prefix="longhaul-", dir=self.logs_dir.resolve().parent))
        log_path = self._data_dir / "run.log"

        # Empty folders keep the user's own settings, AGENTS.md and skills out of the measurement.
        with (
            tempfile.TemporaryDirectory() as workspace,
            tempfile.TemporaryDirectory() as home,
            log_path.open("wb") as log,
        ):
            if self.options.config_file:
                Path(home, "agentctl").mkdir()
                Path(home, "agentctl", "config.toml").symlink_to(self.options.config_file.resolve())
            process = await asyncio.create_subprocess_exec(
                *[find_agentctl(), "run", "--container", container, "--workspace", workspace, *self._flags(), "-"],
                env=self._variables(Path(home)) | {"DOCKER_HOST": engine},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
            try:
                await process.communicate(instruction.encode())
            finally:
                await stop(process)

        if process.returncode not in (EXIT_DONE, EXIT_INCOMPLETE):
            ending = log_path.read_text(errors="replace")[-2000:]
            raise NonZeroAgentExitCodeError(f"agentctl exited with status {process.returncode}:\n{ending}")

    @override
    def populate_context_post_run(self, context: AgentContext) -> None:
        """Harbor calls this however the run ended, so a time-out has its bill too."""
        if self._data_dir is None:
            return
        try:
            listed = self._sessions(self._data_dir, "list", "--json")
            for session in TypeAdapter(list[Session]).validate_json(listed):
                report(session, context)
                self._sessions(self._data_dir, "export", session.id, "--atif", "--into", str(self.logs_dir))
        except subprocess.CalledProcessError as error:
            # Raising would cost the trial its verdict.
            self.logger.error("agentctl could not report on %s: %s", self._data_dir, error.stderr)

    def _flags(self) -> list[str]:
        # Harbor names a model as PROVIDER/NAME.
        provider = self._parsed_model_provider
        values = {
            "model": self._parsed_model_name,
            "api": provider if provider == "anthropic" else None,
            "reasoning-effort": self.options.reasoning_effort,
            "context-window": self.options.context_window,
            "strategy": self.options.strategy,
            "max-cost": self.options.max_cost,
        }
        return [f"--{flag}={value}" for flag, value in values.items() if value is not None] + self.options.flags

    def _variables(self, home: Path) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AGENTCTL_")}
        own = {"HOME": str(home), "XDG_CONFIG_HOME": str(home), "AGENTCTL_DATA_DIR": str(self._data_dir)}
        return inherited | self.extra_env | own

    def _sessions(self, data_dir: Path, *arguments: str) -> str:
        command = [find_agentctl(), "sessions", *arguments]
        return subprocess.run(command, env=self._variables(data_dir), capture_output=True, text=True, check=True).stdout


def report(session: Session, context: AgentContext) -> None:
    totals = session.totals
    context.n_input_tokens = totals.input_tokens
    context.n_cache_tokens = totals.cached_tokens
    context.n_output_tokens = totals.output_tokens
    context.cost_usd = None if totals.unpriced_requests else totals.cost_usd
    # Harbor would add up the trajectory's steps, and so miss the summaries.
    context.model_usage = {
        session.model: ModelUsage(
            n_input_tokens=totals.input_tokens,
            n_cache_tokens=totals.cached_tokens,
            n_output_tokens=totals.output_tokens,
            cost_usd=context.cost_usd,
        )
    }
    context.metadata = session.model_dump(exclude={"totals"})


def find_agentctl() -> str:
    path = shutil.which(os.environ.get("AGENTCTL", "agentctl"))
    if path is None:
        raise FileNotFoundError("agentctl was not found: put it on PATH, or set AGENTCTL to its path")
    return path


async def stop(process: asyncio.subprocess.Process) -> None:
    """Interrupt agentctl if it still runs, so that it ends its commands and stores its bill."""
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), SECONDS_TO_STOP)
        except TimeoutError:
            process.kill()
            await process.wait()


async def docker(*arguments: str) -> str:
    return (await asyncio.to_thread(subprocess.check_output, ["docker", *arguments], text=True)).strip()


async def find_container(environment: BaseEnvironment) -> str:
    if not isinstance(environment, DockerEnvironment):
        raise TypeError("Longhaul needs the task's container on a Docker engine: use --env docker")
    project = _sanitize_docker_compose_project_name(environment.session_id)
    labels = [f"com.docker.compose.project={project}", "com.docker.compose.service=main"]
    container = await docker("ps", "--quiet", *(f"--filter=label={label}" for label in labels))
    if not container:
        raise RuntimeError(f"the service main of the Compose project {project} is not running")
    return container


async def require_own_user_and_folder(environment: BaseEnvironment, container: str) -> None:
    """Refuse a task that wants another user or folder than `--container` gives: its reward would mean nothing."""
    wanted = {"user": environment.default_user, "workdir": environment.task_env_config.workdir}
    flags = [f"--{flag}={value}" for flag, value in wanted.items() if value is not None]
    probe = [container, "sh", "-c", "id -u; pwd -P"]
    if flags and await docker("exec", *flags, *probe) != await docker("exec", *probe):
        raise ValueError(
            f"the task asks for {' '.join(flags)}, but Longhaul works as the container's own user, in its own folder: "
            "set USER and WORKDIR in the task's Dockerfile"
        )
