# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.13.0", "numpy", "minatar==1.0.15", "tyro>=1.0", "tqdm", "filelock"]
# ///
"""Semi-gradient SARSA, discounted or differential (Sutton and Barto, 2018, chapter 10).

There is no policy network, replay or target network. The agent is epsilon-greedy in Q, and after
every step moves Q(s, a) towards a target made from the action a' that it will take next:

    discounted     r + gamma * Q(s', a'), or r alone at the end of an episode
    differential   r - r_mean + Q(s', a'), where r_mean is a running average of the rewards (see ANCHOR)

The differential form sees one endless task. A lost life is a step like any other, which leads to
the first board of a new game, so it costs only what it takes from the reward per step.

    python sarsa_baseline.py --env-id breakout --returns differential --total-timesteps 2e6
"""

import contextlib
import copy
import csv
import functools
import hashlib
import io
import json
import math
import os
import re
import signal
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec


@dataclass
class Args:
    env_id: str = "asterix"  # the game: asterix, breakout, freeway, seaquest or space_invaders
    protocol: Literal["standard", "paper"] = "standard"  # paper turns off sticky actions and difficulty ramping
    seed: int = 1  # seeds the network, the games and the sampling
    exp_name: str = Path(__file__).stem  # the experiment's name in folders and reports
    total_timesteps: int = 10_000_000  # game steps to train for, rounded down to whole batches
    eval_episodes: int = 32  # fresh episodes to play after training
    max_episode_steps: int = 100_000  # an episode is cut off after this many steps
    runs_dir: Path = Path("runs")  # where run folders go
    device: Literal["auto", "cpu", "cuda", "mps"] = "cpu"  # auto takes CUDA if there is one, else the CPU
    threads: int = 1  # CPU threads for torch
    compile: bool = False  # use torch.compile, which needs a C++ compiler
    track: bool = False  # also log to Weights & Biases
    wandb_project_name: str = "reinforcement-sampling"  # the project for --track
    wandb_entity: str | None = None  # the team for --track

    # The algorithm
    returns: Literal["discounted", "differential"] = "discounted"  # what Q estimates
    gamma: float = 0.99  # discount factor, for discounted returns
    reward_learning_rate: float = 0.02  # beta: the average reward's step, for differential returns
    epsilon_start: float = 1.0  # chance of a random action at first
    epsilon_end: float = 0.003  # chance of a random action later, and in evaluation
    exploration_fraction: float = 0.6  # share of training over which epsilon falls
    num_envs: int = 128  # copies of the game played side by side; every step of them is one gradient step
    num_steps: int = 32  # steps of each copy between two rows of the log
    glimpses: bool = True  # show the network the surroundings of an object in each channel
    muon: bool = True  # train the hidden layers with Muon, not with Adam
    learning_rate: float = 0.001  # Adam's step for the head and the biases; falls quadratically to 0
    muon_learning_rate: float = 0.025  # Muon's step for the hidden layers; falls quadratically to 0
    max_grad_norm: float = 1.0  # the gradient is clipped to this norm


# ---- Start-up ----

# Before the slow imports: note this file's text, which identifies the run, and answer --help.
SOURCE = Path(__file__).read_text(encoding="utf-8-sig")
if __name__ == "__main__" and {"-h", "--help"} & set(sys.argv):
    tyro.cli(Args, description=__doc__)

import filelock
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from tqdm import tqdm

# ---- The features ----


def look(boards: np.ndarray, args: Args) -> np.ndarray:
    """Cut boards [B, 10, 10, C] into the windows that the network sees, as one row of bytes for each board.

    A grid of nine 4x4 windows shows where things are. A 5x5 glimpse around the first object in each
    channel shows what is next to what, so that a danger met in one place is known in every other.
    """
    count, channels = len(boards), boards.shape[-1]
    grid = sliding_window_view(boards, (4, 4, channels), axis=(1, 2, 3))[:, ::3, ::3]
    padded = np.zeros((count, 14, 14, channels), dtype=bool)
    padded[:, 2:-2, 2:-2] = boards
    rows, columns = np.divmod(boards.reshape(count, 100, channels).argmax(axis=1), 10)  # [B, C]
    each = np.arange(count)[:, None]
    glimpses = sliding_window_view(padded, (5, 5, channels), axis=(1, 2, 3))[each, rows, columns]
    present = boards[each, rows, columns, np.arange(channels)]  # an empty channel has no glimpse
    glimpses[~(present & args.glimpses)] = False
    return np.hstack([grid.reshape(count, -1), glimpses.reshape(count, -1)]).view(np.uint8)


class Trunk(nn.Module):
    """From look()'s windows to 128 features. The grid's windows share 16 filters, and each glimpse has its own 16."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Linear(4 * 4 * channels, 16)
        self.filters = nn.Parameter(torch.stack([nn.Linear(5 * 5 * channels, 16).weight for _ in range(channels)]))
        self.hidden = nn.Linear((9 + channels) * 16, 128, bias=False)

    def forward(self, observations: Tensor) -> Tensor:
        grid, glimpses = (x.float() for x in observations.tensor_split([9 * self.conv.in_features], dim=1))
        where = self.conv(grid.unflatten(1, (9, -1)))
        near = torch.einsum("bcw,cfw->bcf", glimpses.unflatten(1, (len(self.filters), -1)), self.filters)
        return nn.functional.elu(self.hidden(nn.functional.elu(torch.cat([where, near], dim=1).flatten(1))))


# ---- The action values ----


class Network(nn.Module):
    """Observations to action values [B, A]. It also holds what SARSA carries from step to step."""

    def __init__(self, num_channels: int, num_actions: int) -> None:
        super().__init__()
        self.trunk = Trunk(num_channels)
        self.head = nn.Linear(128, num_actions)
        nn.init.normal_(self.head.weight, std=0.001)
        nn.init.zeros_(self.head.bias)
        self.average_reward = 0.0
        self.next_actions: list[int] = []

    def forward(self, observations: Tensor) -> Tensor:
        return self.head(self.trunk(observations))

    def get_extra_state(self) -> tuple[float, list[int]]:  # torch adds this to state_dict(), so it is checkpointed
        return self.average_reward, self.next_actions

    def set_extra_state(self, state: tuple[float, list[int]]) -> None:
        self.average_reward, self.next_actions = state


# ---- Sampling ----


def sample(logits: Tensor, rng: np.random.Generator) -> np.ndarray:
    """Draw one action a row from softmax(logits), as the largest logit after Gumbel noise."""
    return (logits.cpu().numpy() + rng.gumbel(size=logits.shape)).argmax(axis=1)


# ---- Acting ----


def epsilon_greedy(q: Tensor, epsilon: float) -> Tensor:
    """The logits of the policy that takes a random action with chance epsilon, and otherwise the best."""
    num_actions = q.shape[-1]
    return ((1 - epsilon) * nn.functional.one_hot(q.argmax(dim=-1), num_actions) + epsilon / num_actions).log()


def think(network: Network, observations: Tensor, args: Args) -> tuple[Tensor, Tensor]:
    """The logits to act on once training is over, and the action values."""
    q = network(observations)
    return epsilon_greedy(q, args.epsilon_end), q


@torch.no_grad()
def choose(network: Network, seen: Tensor, epsilon: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An epsilon-greedy action for each board, and its value."""
    q = network(seen).cpu()
    actions = sample(epsilon_greedy(q, epsilon), rng)
    return actions, q.numpy()[np.arange(len(q)), actions]


def exploration_rate(remaining: float, args: Args) -> float:
    if 1 - remaining >= args.exploration_fraction:
        return args.epsilon_end
    return args.epsilon_start + (args.epsilon_end - args.epsilon_start) * (1 - remaining) / args.exploration_fraction


# ---- Learning ----

# Adding a constant to differential values changes no TD error, so a network's can run away. The true ones average 0:
# this share of them joins the average reward, and pulls them back. The textbook's update has 0.
ANCHOR = 0.01


def td_loss(network: Network, observations: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
    """Half the squared TD error. The target is a constant, which makes this a semi-gradient."""
    return nn.functional.mse_loss(network(observations).gather(1, actions.unsqueeze(1)).squeeze(1), targets) / 2


def sarsa_step(
    network: Network, optimizer: "Optimizer", games: "Games", rng: np.random.Generator, remaining: float, args: Args
) -> Tensor:
    """One step of every copy, and one gradient step on those transitions. Returns the loss."""
    epsilon, seen = exploration_rate(remaining, args), games.observe()
    actions = np.array(network.next_actions) if network.next_actions else choose(network, seen, epsilon, rng)[0]
    rewards, done, capped, final_seen = games.step(actions)
    next_actions, next_q = choose(network, games.observe(), epsilon, rng)
    network.next_actions = next_actions.tolist()
    if final_seen is not None:  # a capped episode would have gone on from its final board
        next_q[capped] = choose(network, final_seen, epsilon, rng)[1]

    if args.returns == "discounted":
        targets = rewards + args.gamma * next_q * (capped | ~done)
    else:
        beta = 1 - (1 - args.reward_learning_rate) ** len(rewards)  # the flag is per transition
        network.average_reward += beta * (float((rewards + ANCHOR * next_q).mean()) - network.average_reward)
        targets = rewards - network.average_reward + next_q
    on_device = [torch.as_tensor(x, device=args.device) for x in (actions, targets)]
    loss = compiled(td_loss, args)(network, seen, *on_device)
    optimizer.step(loss, remaining)
    return loss.detach().clone()  # a CUDA graph reuses its outputs' memory


def train(args: Args) -> dict[str, Any]:
    """Train, or go on from the run folder's checkpoint, then evaluate. Returns the run's summary."""
    args = prepare(args)
    if summary := finished_summary(args):
        return summary
    games, rng = make_games(args, args.num_envs, stream=0)
    network = Network(games.num_channels, games.num_actions).to(args.device)
    optimizer = Optimizer(network, args)

    with open_run(args, network, optimizer, games, rng) as run:
        for remaining in run.updates():  # the share of training still to come, from 1 towards 0
            losses = [sarsa_step(network, optimizer, games, rng, remaining, args) for _ in range(args.num_steps)]
            run.log({"value_loss": torch.stack(losses).mean().item(), "average_reward": network.average_reward})
        return run.finish(evaluate(network, args))


# ---- Evaluation ----


@torch.no_grad()
def evaluate(network: Network, args: Args) -> list["Episode"]:
    """Play one fresh episode on each of eval_episodes copies, to its end or the cap, however long the others take."""
    print(f"evaluating on {args.eval_episodes} episodes", flush=True)
    games, rng = make_games(args, args.eval_episodes, stream=1)
    while games.copies:
        acting_logits, *_ = think(network, games.observe(), args)
        _, done, _, _ = games.step(sample(acting_logits, rng))
        if done.any():
            games.retire(done)
    return games.episodes


# ---- The optimiser ----
# The algorithm ends above. From here on, all is machinery and housekeeping.


class Optimizer:
    """Muon (Jordan et al., 2024) on the hidden matrices and Adam on the head and biases, after clipping.

    Written out because torch.optim.Muon works in bfloat16, which most CPUs are very slow at.
    """

    def __init__(self, network: nn.Module, args: Args) -> None:
        self.args, self.weights, self.steps = args, dict(network.named_parameters()), 0
        self.moments = {name: weight.new_zeros(2, *weight.shape) for name, weight in self.weights.items()}

    @torch.no_grad()
    def step(self, loss: Tensor, remaining: float) -> None:
        self.steps += 1
        gradients = torch.autograd.grad(loss, list(self.weights.values()), materialize_grads=True)
        clip = (self.args.max_grad_norm / nn.utils.get_total_norm(gradients)).clamp(max=1)
        for (name, weight), unclipped in zip(self.weights.items(), gradients):
            gradient, (momentum, square) = unclipped * clip, self.moments[name]
            momentum.lerp_(gradient, 0.1)
            if self.args.muon and weight.ndim > 1 and "head" not in name:
                gradient.lerp_(momentum, 0.9)  # Nesterov momentum
                direction = orthogonalize(gradient if weight.ndim == 3 else gradient.flatten(1)[None])
                weight.sub_(direction.view_as(weight), alpha=self.args.muon_learning_rate * remaining**2)
            else:
                size = (square.lerp_(gradient * gradient, 0.001) / (1 - 0.999**self.steps)).sqrt() + 1e-8
                weight.addcdiv_(momentum, size, value=-self.args.learning_rate * remaining**2 / (1 - 0.9**self.steps))


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of a stack of wide matrices towards 1: Newton-Schulz steps on their Gram matrices."""
    gram = matrices @ matrices.mT
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-20
    gram /= squared_norm
    factors: list[Tensor] = []
    for _ in range(3):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315))
        factors[-1].diagonal(dim1=1, dim2=2).add_(3.4445)
    return functools.reduce(torch.bmm, reversed(factors)) / squared_norm.sqrt() @ matrices


compile_once = functools.cache(torch.compile)


def compiled(function: Callable[..., Any], args: Args) -> Callable[..., Any]:
    """The function itself, or with --compile its compiled form, which on CUDA replays a recorded graph."""
    if not args.compile:
        return function
    torch.compiler.cudagraph_mark_step_begin()  # the last call's outputs may now be overwritten
    return compile_once(function, mode="reduce-overhead" if args.device == "cuda" else "default")


# ---- The games ----

GAMES = {name.replace("_", ""): name for name in ("asterix", "breakout", "freeway", "seaquest", "space_invaders")}


class Episode(NamedTuple):
    global_step: int  # the steps of all copies when it ended
    score: int
    length: int
    truncated: int  # 1 if the cap cut it off


class Games:
    """Copies of one official MinAtar game, stepped together. A copy whose episode ends starts the next at once."""

    def __init__(self, args: Args, seeds: list[np.random.SeedSequence]) -> None:
        from minatar import Environment  # slow: it brings in matplotlib

        sticky, ramping = (0.1, True) if args.protocol == "standard" else (0.0, False)
        self.copies = [Environment(args.env_id, sticky, ramping) for _ in seeds]
        for game, seed in zip(self.copies, seeds):
            game.seed(seed.generate_state(4))
            game.reset()  # the game it was built with came from an unseeded generator
        self.action_set = np.array(self.copies[0].minimal_action_set())
        self.num_channels, self.num_actions = self.copies[0].n_channels, len(self.action_set)
        self.args, self.global_step = args, 0
        self.returns, self.lengths = np.zeros((2, len(seeds)), dtype=int)
        self.episodes: list[Episode] = []

    def observe(self, copies: list[Any] | None = None) -> Tensor:
        """What the network sees of each copy's board."""
        boards = np.array([game.state() for game in copies or self.copies])
        return torch.from_numpy(look(boards, self.args)).to(self.args.device)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Tensor | None]:
        """The rewards, which episodes ended, which of those the cap cut off, and the final observations of these."""
        outcomes = [game.act(action) for game, action in zip(self.copies, self.action_set[actions].tolist())]
        rewards, terminated = map(np.array, zip(*outcomes))
        self.global_step += len(self.copies)
        self.returns += rewards
        self.lengths += 1
        capped = (self.lengths >= self.args.max_episode_steps) & ~terminated
        final_seen = self.observe([self.copies[i] for i in capped.nonzero()[0]]) if capped.any() else None
        done = terminated | capped
        for i in done.nonzero()[0]:
            self.episodes.append(Episode(self.global_step, int(self.returns[i]), int(self.lengths[i]), int(capped[i])))
            self.returns[i] = self.lengths[i] = 0
            self.copies[i].reset()
        return rewards.astype(np.float32), done, capped, final_seen

    def retire(self, which: np.ndarray) -> None:
        self.copies = [game for game, retired in zip(self.copies, which) if not retired]
        self.returns, self.lengths = self.returns[~which], self.lengths[~which]

    def dump(self) -> str:
        """All that the games need to go on exactly, as JSON: unlike a pickle, it runs no code when loaded."""
        copies = [(game.last_action, vars(game.env) | {"random": game.random.get_state()}) for game in self.copies]
        return json.dumps([self.global_step, self.returns, self.lengths, copies], default=lambda x: x.tolist())

    def restore(self, text: str) -> None:
        self.global_step, self.returns[:], self.lengths[:], copies = json.loads(text)
        for game, (last_action, state) in zip(self.copies, copies):
            game.last_action = last_action
            game.random.set_state(tuple(state.pop("random")))
            for name, value in state.items():
                setattr(game.env, name, np.array(value) if isinstance(getattr(game.env, name), np.ndarray) else value)


def make_games(args: Args, num_copies: int, stream: int) -> tuple[Games, np.random.Generator]:
    """Games and a generator for the agent, all on independent random streams. Training is stream 0, evaluation 1."""
    agent_seed, *game_seeds = np.random.SeedSequence(args.seed, spawn_key=[stream]).spawn(num_copies + 1)
    return Games(args, game_seeds), np.random.default_rng(agent_seed)


# ---- The run folder ----

FORMAT_VERSION = 1
CHECKPOINT_SECONDS = 20
PLUMBING = ("runs_dir", "device", "threads", "compile", "track", "wandb_project_name", "wandb_entity")


def experiment_settings(args: Args) -> dict[str, Any]:
    """The settings that an experiment's runs share."""
    return {k: v for k, v in asdict(args).items() if k not in ("env_id", "seed", "exp_name", *PLUMBING)}


def run_folder(args: Args) -> Path:
    identity = SOURCE + json.dumps(experiment_settings(args), default=str)
    fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:10]
    return args.runs_dir.expanduser() / f"{args.env_id}__{quote(args.exp_name, safe='')}__{args.seed}__{fingerprint}"


def finished_summary(args: Args) -> dict[str, Any] | None:
    path = run_folder(args) / "summary.json"
    print(f"{path.parent} is already finished" if path.exists() else path.parent, flush=True)
    return json.loads(path.read_bytes()) if path.exists() else None


def mean(numbers: list[int]) -> float | None:
    return sum(numbers) / len(numbers) if numbers else None


def write_atomically(path: Path, content: bytes) -> None:
    """A crash leaves the old file or the new one, never a part."""
    with open(path.with_name("partial"), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


class Run:
    """The records of a run in progress: its logs, checkpoint and summary."""

    def __init__(self, args: Args, network: Network, optimizer: Optimizer, games: Games, rng: np.random.Generator):
        self.args, self.network, self.optimizer, self.games, self.rng = args, network, optimizer, games, rng
        self.folder, self.seconds = run_folder(args), 0.0
        self.logs = {"episodes.csv": ["global_step,return,length,truncated\n"], "metrics.csv": []}
        self.tracker: Any = None
        if (self.folder / "checkpoint.pt").exists():
            self.load(self.folder / "checkpoint.pt")
        for name, lines in self.logs.items():  # this drops the rows that came after the checkpoint
            write_atomically(self.folder / name, "".join(lines).encode())
        self.returns = [int(row["return"]) for row in csv.DictReader(self.logs["episodes.csv"])]
        self.save()

    def save(self) -> None:
        checkpoint = {
            "network": copy.deepcopy(self.network).cpu().state_dict(),
            "moments": {name: tensor.cpu() for name, tensor in self.optimizer.moments.items()},
            "optimizer_steps": self.optimizer.steps,
            "games": self.games.dump(),
            "rng": self.rng.bit_generator.state,
            "logs": {name: "".join(lines) for name, lines in self.logs.items()},
            "seconds": self.seconds,
        }
        torch.save(checkpoint, buffer := io.BytesIO())
        write_atomically(self.folder / "checkpoint.pt", buffer.getvalue())

    def load(self, path: Path) -> None:
        try:
            checkpoint = torch.load(path, map_location=self.args.device, weights_only=True)
        except Exception as error:
            raise OSError(f"cannot read {path}: restore it, or delete it to start over") from error
        self.network.load_state_dict(checkpoint["network"])
        self.optimizer.moments, self.optimizer.steps = checkpoint["moments"], checkpoint["optimizer_steps"]
        self.games.restore(checkpoint["games"])
        self.rng.bit_generator.state, self.seconds = checkpoint["rng"], checkpoint["seconds"]
        self.logs = {name: text.splitlines(keepends=True) for name, text in checkpoint["logs"].items()}
        print(f"resuming at step {self.games.global_step:,}", flush=True)

    def updates(self) -> Iterator[float]:
        """Yield once for each update still to do. In between: show progress, checkpoint, and stop if asked to."""
        batch_size = self.args.num_envs * self.args.num_steps
        total, start = self.args.total_timesteps // batch_size * batch_size, self.games.global_step
        bar = tqdm(total=total, initial=start, unit="step", unit_scale=True, disable=None)  # only on a terminal
        with bar, deferred_signals() as signals:
            self.clock = saved = time.perf_counter()
            for step in range(start, total, batch_size):
                yield 1 - step / total
                status = f"Last {show(mean(self.returns[-100:]))}"
                bar.set_postfix_str(status, refresh=False)
                bar.update(batch_size)
                if signals or self.games.global_step == total or self.clock - saved > CHECKPOINT_SECONDS:
                    self.save()
                    saved = self.clock
                    if bar.disable:
                        print(f"step {self.games.global_step:,} of {total:,}  {status}", flush=True)
                    if signals:
                        break
        if signals:
            print(f"stopped at step {self.games.global_step:,}: the same command goes on", file=sys.stderr)
            sys.exit(128 + signals[0])

    def log(self, metrics: dict[str, float]) -> None:
        """Record an update and the episodes that ended in it. A dead network stops here, before it is checkpointed."""
        sizes = [weight.detach().norm().item() for weight in self.network.parameters()]
        if not all(map(math.isfinite, [*metrics.values(), *sizes])):
            raise FloatingPointError(f"a loss or weight is not finite at step {self.games.global_step:,}")
        episodes, self.games.episodes = self.games.episodes, []
        self.returns += [episode.score for episode in episodes]
        started, self.clock = self.clock, time.perf_counter()
        self.seconds += self.clock - started
        row = {
            "global_step": self.games.global_step,
            "seconds": round(self.seconds, 3),
            "charts/SPS": round(self.games.global_step / self.seconds),
            "charts/episodic_return": mean([episode.score for episode in episodes]),
            "charts/episodic_length": mean([episode.length for episode in episodes]),
        } | {f"losses/{name}": float(f"{value:.6g}") for name, value in metrics.items()}
        self.append("metrics.csv", [row.values()] if self.logs["metrics.csv"] else [row.keys(), row.values()])
        self.append("episodes.csv", episodes)
        if self.tracker:
            self.tracker.log({name: value for name, value in row.items() if value is not None})

    def append(self, name: str, rows: Iterable[Iterable[Any]]) -> None:
        lines = [",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows]
        self.logs[name] += lines
        with open(self.folder / name, "a", encoding="utf-8", newline="") as file:
            file.writelines(lines)

    def finish(self, evaluation: list[Episode]) -> dict[str, Any]:
        summary = {
            "global_step": self.games.global_step,
            "overall": mean(self.returns),
            "last": mean(self.returns[-100:]),
            "eval": mean([episode.score for episode in evaluation]),
            "episodes": len(self.returns),
            "capped_episodes": sum(int(row["truncated"]) for row in csv.DictReader(self.logs["episodes.csv"])),
            "eval_episodes": len(evaluation),
            "eval_capped_episodes": sum(episode.truncated for episode in evaluation),
            "protocol": self.args.protocol,
            "seconds": round(self.seconds, 3),
        }
        if self.tracker:
            self.tracker.summary.update(summary)
        write_atomically(self.folder / "summary.json", json.dumps(summary, indent=2).encode())
        return summary


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM in a list, so that they cannot stop an update half way."""
    signals: list[int] = []
    with contextlib.ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            restore.callback(signal.signal, number, signal.signal(number, lambda received, _: signals.append(received)))
        yield signals


@contextlib.contextmanager
def open_run(args: Args, *learner: Any) -> Iterator[Run]:
    """Lock the run's folder, describe the run there if it is new, and connect it to wandb if asked."""
    folder = run_folder(args)
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "lock", timeout=0), contextlib.ExitStack() as tracking:
        if not (folder / "config.json").exists():
            defaults = experiment_settings(Args())
            config = {
                "format_version": FORMAT_VERSION,
                "script": Path(__file__).stem,
                "fingerprint": folder.name.rpartition("__")[2],
                "run_id": uuid.uuid4().hex,
                "settings": asdict(args),
                "changed": {k: v for k, v in experiment_settings(args).items() if v != defaults[k]},
                "versions": {"python": sys.version.split()[0]} | {p: version(p) for p in ("torch", "numpy", "minatar")},
            }
            write_atomically(folder / "script.py", SOURCE.encode())
            write_atomically(folder / "config.json", json.dumps(config, indent=2, default=str).encode())
        run = Run(args, *learner)
        if args.track:
            run.tracker = tracking.enter_context(start_wandb(args, folder))
        yield run


def start_wandb(args: Args, folder: Path) -> Any:
    config = json.loads((folder / "config.json").read_bytes())
    try:
        import wandb

        identity = {"id": config["run_id"], "name": folder.name, "config": config["settings"]}
        tracker = wandb.init(args.wandb_entity, args.wandb_project_name, dir=folder, resume="allow", **identity)
    except Exception as error:
        raise UsageError(f"--track needs wandb, with a login or WANDB_MODE=offline: {error}") from error
    tracker.define_metric("*", step_metric="global_step")
    return tracker


# ---- The command line ----

LIMITS = {
    (0, 2**32 - 1): "seed",
    (1, 10**12): "total_timesteps max_episode_steps",
    (1, 8192): "num_envs num_steps num_minibatches update_epochs eval_episodes",
    (0, 8192): "early_epochs",
    (1, 256): "threads",
    (0, 0.99999): "gamma",
    (0, 1): "td_lambda gae_lambda epsilon_start epsilon_end exploration_fraction",
    (1e-9, 1): "learning_rate muon_learning_rate reward_learning_rate clip_coef",
    (0, 10**6): "eta feature_coef kl_coef vf_coef adv_coef ent_coef",
    (1, 1000): "final_boost",
    (1e-9, 10**9): "max_grad_norm",
}
MAX_BATCH_SIZE = 2**18


class UsageError(ValueError):
    """Settings that cannot be run."""


def checked(args: Args) -> Args:
    """The settings with whole numbers and the game's name made regular, or a refusal that names the flag at fault."""
    args = replace(args)
    for field in fields(args):
        flag, value = f"--{field.name.replace('_', '-')}", getattr(args, field.name)
        for (low, high), names in LIMITS.items():
            if field.name in names.split() and not low <= value <= high:
                raise UsageError(f"{flag} must be from {low:,} to {high:,}, not {value:,.15g}")
        if field.type is int and value % 1:
            raise UsageError(f"{flag} must be a whole number, not {value}")
        if field.type in (int, float):
            setattr(args, field.name, field.type(value))
    batch_size = args.num_envs * args.num_steps
    for wrong, cause in [
        (batch_size > MAX_BATCH_SIZE, f"over the limit of {MAX_BATCH_SIZE:,}"),
        (batch_size > args.total_timesteps, "more than --total-timesteps"),
        (batch_size < getattr(args, "num_minibatches", 1), "fewer than --num-minibatches"),
    ]:
        if wrong:
            raise UsageError(f"--num-envs x --num-steps is a batch of {batch_size:,} steps, {cause}")
    if not (args.exp_name.isprintable() and 0 < len(quote(args.exp_name, safe="")) <= 100):
        raise UsageError("--exp-name must be 1 to 100 printable characters, fewer if they are not letters or digits")

    name = re.sub(r"^minatar/|[-_\s]|v1$", "", args.env_id.strip().lower())
    if name.endswith("v0"):
        raise UsageError("--env-id: -v0 means all six actions, and these scripts use the minimal set, as -v1 does")
    if name not in GAMES:
        raise UsageError(f"--env-id: no game {args.env_id!r}; choose from {', '.join(GAMES.values())}")
    return replace(args, env_id=GAMES[name])


def prepare(args: Args) -> Args:
    """Check the settings, choose the device and set torch up."""
    args = checked(args)
    if args.device == "auto":
        args = replace(args, device="cuda" if torch.cuda.is_available() else "cpu")
    if not getattr(torch, args.device).is_available():
        raise UsageError(f"--device {args.device}: torch finds no such device here")
    torch.manual_seed(args.seed)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)  # the momentum of idle units decays into numbers that some CPUs are slow at
    torch.empty(30 << 20, dtype=torch.uint8)  # once it has freed a big block, glibc keeps freed memory for reuse
    try:
        compiled(torch.relu, args)(torch.ones(2, device=args.device))
    except RuntimeError as error:
        raise UsageError(f"--compile does not work here: {error}") from error
    return args


def parse_number(words: list[str]) -> float:
    """Whole numbers go through float, so that 1e7 is one. checked() refuses the rest."""
    number = float(words[0])
    return int(number) if number.is_integer() else number


def parse_args(argv: list[str] | None = None) -> Args:
    registry = ConstructorRegistry()
    spec = PrimitiveConstructorSpec(1, "INT", parse_number, lambda _: True, lambda n: [str(n)])
    registry.primitive_rule(lambda field: spec if field.type is int else None)
    return tyro.cli(Args, args=argv, description=__doc__, registry=registry)


def show(score: float | None) -> str:
    return "no finished episode" if score is None else f"{score:.2f}"


def main() -> None:
    try:
        summary = train(parse_args())
    except KeyboardInterrupt:
        print("stopped: the same command goes on", file=sys.stderr)
        sys.exit(130)
    except filelock.Timeout as error:
        sys.exit(f"error: another process is already running {Path(error.lock_file).parent}")
    except (UsageError, OSError, FloatingPointError) as error:
        print(f"error: {error}".splitlines()[0], file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    shown = summary | {name: show(summary[name]) for name in ("overall", "last", "eval")}
    print("{global_step:,} steps on the {protocol} protocol, in {seconds:.0f} s".format(**summary))
    print("Overall  {overall}  ({episodes:,} episodes, {capped_episodes} capped)\nLast     {last}".format(**shown))
    print("Eval     {eval}  ({eval_episodes} episodes, {eval_capped_episodes} capped)".format(**shown))


if __name__ == "__main__":
    main()
