# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.13.0", "numpy", "minatar==1.0.15", "tyro", "pydantic", "filelock", "wandb", "tensorboard"]
# ///
"""NPG-RS: Reinforcement Sampling with the natural policy gradient (Kong, Wu and Zhang, AAAI 2024).

One network gives the logits of a policy pi, and action values Q. At every step, the agent improves
its logits with its own values and acts on the result. Then it learns the values and clones that policy:
    improve   pi' = softmax(logits + eta / (1 - gamma) * A), where A = Q - E_pi[Q]
    act       a ~ pi'
    learn     TD error of Q + feature regulariser + KL(pi' || pi)

The paper says no more: the network, the form of Q, its targets and the schedules are our choices. What we add to
the algorithm is marked "Ours". Without it:  python rs_npg.py --no-norm-adv --tau 0 --adv-coef 0 --no-muon
"""

import ast
import contextlib
import csv
import dis
import gc
import hashlib
import inspect
import json
import os
import re
import sys
import threading
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import filelock
import minatar
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from pydantic import Field, TypeAdapter, ValidationError
from torch import Tensor, nn
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec

FILE = Path(inspect.getfile(lambda: None))  # unlike __file__, this is also there in a notebook
SOURCE, NAME = (FILE.read_text(encoding="utf-8-sig"), FILE.stem) if FILE.is_file() else ("", "notebook")
Steps = Annotated[int, Field(ge=1, le=10**12)]
Count = Annotated[int, Field(ge=1, le=8192)]
Weight = Annotated[float, Field(ge=0, le=10**6)]
Unhashed = Field(exclude=True)  # a flag that does not make a different experiment


@dataclass
class Args:
    # The run
    env_id: Annotated[str, Unhashed] = "asterix"  # the game: asterix, breakout, freeway, seaquest or space_invaders
    protocol: Literal["standard", "paper"] = "standard"  # paper turns off sticky actions and difficulty ramping
    network: Literal["pooled", "minatar", "dae", "dae-wide"] = "pooled"  # the trunk: ours, MinAtar's, or one of DAE's
    seed: Annotated[int, Field(ge=0, lt=2**32), Unhashed] = 1  # seeds the network, the games and the sampling
    exp_name: Annotated[str, Field(pattern=r"^\PC{1,100}$"), Unhashed] = NAME  # the run's name in folders and reports
    total_timesteps: Steps = 10_000_000  # game steps to train for, rounded down to whole batches
    max_episode_steps: Steps = 100_000  # an episode is cut off after this many steps
    eval_episodes: Count | None = None  # fresh episodes for each final score; by default 256, or fewer if very long
    init_from: Path | None = None  # start from the weights of this run folder or snapshot
    save_every: Annotated[Steps | None, Unhashed] = None  # keep a snapshot of the weights every so many steps
    runs_dir: Annotated[Path, Unhashed] = Path("runs")  # where run folders go
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], Unhashed] = "cpu"  # auto takes CUDA if there is one
    threads: Annotated[int, Field(ge=1, le=256), Unhashed] = 1  # CPU threads for torch
    tensorboard: Annotated[bool, Unhashed] = False  # also log to TensorBoard, in the run's folder
    track: Annotated[bool, Unhashed] = False  # also log to Weights & Biases
    wandb_project_name: Annotated[str, Unhashed] = "reinforcement-sampling"  # the project for --track
    wandb_entity: Annotated[str | None, Unhashed] = None  # the team for --track

    # The paper's algorithm, and the choices that it leaves open
    eta: Weight = 0.009  # step size of the improvement
    improved_sampling: bool = True  # act on the improved policy pi', not on pi
    vf_coef: Weight = 2.0  # weight of the TD error of Q
    feature_coef: Weight = 0.0001  # weight of the feature regulariser
    kl_coef: Weight = 0.1  # weight of the cloning loss
    gamma: Annotated[float, Field(ge=0, lt=1)] = 0.995  # discount factor
    td_lambda: Annotated[float, Field(ge=0, le=1)] = 0.55  # targets look ahead one step at 0, the whole rollout at 1
    num_envs: Count = 64  # copies of the game played side by side
    num_steps: Count = 32  # steps of each copy in a batch
    num_minibatches: Count = 8  # gradient steps in a pass over the batch
    update_epochs: Count = 1  # passes over each batch
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.004  # Adam's step at first
    anneal_power: Weight = 2.0  # step sizes fall to 0: quadratically at 2, linearly at 1, not at all at 0
    max_grad_norm: Annotated[float, Field(gt=0, le=10**9)] = 1.0  # the gradient is clipped to this norm

    # Ours
    norm_adv: bool = True  # measure A, and our loss on it, in units of the TD error's spread, std(G - V)
    tau: Weight = 0.05  # use the soft advantage A - tau * log pi, in place of an entropy bonus; falls linearly to 0
    adv_coef: Weight = 1.0  # weight of a second TD error, of the advantage alone
    muon: bool = True  # train the trunk's matrices with Muon, not with Adam
    muon_learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.025  # Muon's step at first


def improve(logits: Tensor, advantages: Tensor, eta: float, gamma: float) -> Tensor:
    """The paper's operator. Both tensors are [B, A]; think() makes the advantages, which average 0 under pi."""
    return logits + eta / (1 - gamma) * advantages


class PooledTrunk(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.near = nn.Conv2d(channels, 32, 5, padding=2)  # pooled over the board: what is next to what, anywhere
        self.where = nn.Conv2d(channels, 16, 4, stride=3)  # flattened: where things are
        self.hidden = nn.Linear(32 + 16 * 3 * 3, 128, bias=False)

    def forward(self, boards: Tensor) -> Tensor:  # from [B, C, 10, 10] to the features [B, 128]
        near, where = F.max_pool2d(self.near(boards), 10).flatten(1), self.where(boards).flatten(1)
        return F.elu(self.hidden(F.elu(torch.cat([near, where], dim=1))))


class PlainTrunk(nn.Sequential):
    def __init__(self, channels: int, depth: int, filters: int, width: int) -> None:  # 1 or 2 convolutions, one layer
        layers = [layer for size in (channels, filters)[:depth] for layer in (nn.Conv2d(size, filters, 3), nn.ReLU())]
        super().__init__(*layers, nn.Flatten(), nn.Linear(filters * (10 - 2 * depth) ** 2, width), nn.ReLU())
        for weight in self.parameters():  # as PPO's code bases start them
            nn.init.orthogonal_(weight, gain=2**0.5) if weight.ndim > 1 else nn.init.zeros_(weight)


class Network(nn.Module):
    def __init__(self, channels: int, num_actions: int, trunk: str) -> None:
        super().__init__()
        depth, filters, width = {"dae": (2, 32, 256), "dae-wide": (2, 128, 1024)}.get(trunk, (1, 16, 128))
        self.trunk = PooledTrunk(channels) if trunk == "pooled" else PlainTrunk(channels, depth, filters, width)
        self.head, self.sizes = nn.Linear(width, 2 * num_actions + 1), [num_actions, 1, num_actions]
        nn.init.normal_(self.head.weight, std=0.001)
        nn.init.zeros_(self.head.bias)
        self.spread = nn.Buffer(torch.ones(()))  # Ours: the advantages' unit, which train() measures

    def forward(self, boards: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Logits [B, A], V [B], raw advantages [B, A] and features. Q = V + centre(raw, pi'), so that V = E_pi'[Q]."""
        features = self.trunk(boards.permute(0, 3, 1, 2).float())
        logits, values, raw_advantages = self.head(features).split(self.sizes, dim=1)
        return logits, values.squeeze(1), 0.3 * raw_advantages, features  # 0.3: actions differ less than states do


def centre(action_values: Tensor, policy: Tensor) -> Tensor:
    """The advantages under a policy: A(s, a) = Q(s, a) - sum_b policy(b | s) Q(s, b)."""
    return action_values - (policy * action_values).sum(dim=-1, keepdim=True)


def think(network: Network, boards: Tensor, args: Args, tau: float = 0.0) -> tuple[Tensor, ...]:
    """Returns (the policy to act on, the improved policy pi', V, the raw advantages)."""
    logits, values, raw_advantages, _ = network(boards)
    # Ours: the spread, and the soft term. Centring makes the logits log pi; the clamp is for logits masked by -inf.
    soft_advantages = raw_advantages / network.spread - tau * logits.clamp(min=-1e9)
    policy = logits.softmax(dim=-1)
    improved_policy = improve(logits, centre(soft_advantages, policy), args.eta, args.gamma).softmax(dim=-1)
    return improved_policy if args.improved_sampling else policy, improved_policy, values, raw_advantages


@torch.no_grad()
def rollout(network: Network, games: "Games", tau: float, args: Args) -> dict[str, Tensor]:
    """Play num_steps steps of every copy, improving the policy at each, and compute the targets."""
    steps = []
    for _ in range(args.num_steps):
        boards = games.observe()
        acting_policy, improved_policy, values, raw_advantages = think(network, boards, args, tau)
        actions = torch.multinomial(acting_policy.cpu(), 1).to(args.device)
        rewards, dones, final_boards = games.step(actions)
        for i, board in final_boards.items():  # a capped episode would have gone on, so it is owed a value
            rewards[i] += args.gamma * network(board)[1].item()
        steps.append((boards, actions, improved_policy, values, raw_advantages, rewards, dones))
    boards, actions, improved_policy, values, raw_advantages, rewards, dones = map(torch.stack, zip(*steps))
    q = values + centre(raw_advantages, improved_policy).gather(-1, actions).squeeze(-1)  # of the actions taken
    targets = td_targets(rewards, dones, values, q, network(games.observe())[1], args)
    batch = dict(boards=boards, actions=actions, improved_policy=improved_policy, values=values, targets=targets)
    return {name: x.flatten(0, 1) for name, x in batch.items()}  # from [T, N, ...] to [B, ...]


def td_targets(rewards: Tensor, dones: Tensor, values: Tensor, q: Tensor, last_values: Tensor, args: Args) -> Tensor:
    """G_t = r_t + gamma * [V_t+1 + lambda * (G_t+1 - Q_t+1)] within an episode: GAE's returns, with Q for one V."""
    targets, future = torch.empty_like(rewards), last_values
    for t in reversed(range(len(rewards))):
        targets[t] = rewards[t] + args.gamma * future * ~dones[t]
        future = values[t] + args.td_lambda * (targets[t] - q[t])
    return targets


def losses(network: Network, batch: dict[str, Tensor], args: Args) -> dict[str, Tensor]:
    logits, values, raw_advantages, features = network(batch["boards"])
    log_policy = logits.log_softmax(dim=-1).clamp(min=-1e9)
    advantages = centre(raw_advantages, batch["improved_policy"]).gather(-1, batch["actions"]).squeeze(-1)
    td = F.mse_loss(values + advantages, batch["targets"]) / 2
    feature = features.square().sum(dim=-1).logsumexp(dim=0)  # log sum_i exp |f(s_i)|^2 (Le Lan et al., 2022)
    kl = F.kl_div(log_policy, batch["improved_policy"], reduction="batchmean")  # KL(pi' || pi)
    papers_loss = args.vf_coef * td + args.feature_coef * feature + args.kl_coef * kl
    # Ours: the TD error of Q is mostly about the state's value, and leaves A noisy. This one fits A alone to G - V.
    adv_loss = F.mse_loss(advantages, batch["targets"] - batch["values"]) / (2 * network.spread**2)
    loss = papers_loss + args.adv_coef * adv_loss
    entropy = -(log_policy.exp() * log_policy).sum(dim=-1).mean()  # only for the log
    return dict(loss=loss, value_loss=td, feature_loss=feature, kl=kl, advantage_loss=adv_loss, entropy=entropy)


def train(args: Args) -> dict[str, Any]:
    """Train, or go on from the run folder's checkpoint, then evaluate greedily and by sampling. Returns the summary."""
    args = checked(args)
    with Run.turn, Run() as run:
        torch.manual_seed(args.seed)
        torch.set_num_threads(args.threads)
        games = Games(args, args.num_envs, stream=0)
        network = Network(games.num_channels, len(games.action_set), args.network).to(args.device)
        matrices = [weight for weight in network.trunk.parameters() if weight.ndim > 1 and args.muon]  # Ours
        muon = Muon([{"params": matrices}], {})
        adam = torch.optim.Adam([weight for weight in network.parameters() if weight not in set(matrices)], fused=True)
        run.open(args, {"games": games, "network": network, "adam": adam, "muon": muon})  # what a checkpoint keeps
        for remaining in run.updates():  # the share of training still to come, from 1 towards 0
            adam.param_groups[0]["lr"] = args.learning_rate * remaining**args.anneal_power
            muon.param_groups[0]["lr"] = args.muon_learning_rate * remaining**args.anneal_power
            batch = rollout(network.eval(), games, args.tau * remaining, args)
            spread = (batch["targets"] - batch["values"]).std(correction=0) + 1e-4
            network.spread.fill_(spread if args.norm_adv else 1.0)  # Ours
            for _ in range(args.update_epochs):
                for indices in torch.randperm(len(batch["boards"])).tensor_split(args.num_minibatches):
                    parts = losses(network.train(), {name: x[indices] for name, x in batch.items()}, args)
                    network.zero_grad()
                    parts["loss"].backward()
                    nn.utils.clip_grad_norm_(network.parameters(), args.max_grad_norm)
                    adam.step()
                    muon.step()
            run.log(parts)  # of the last minibatch
        return run.summary or run.finish(games.episodes, evaluate(network, args, True), evaluate(network, args, False))


@torch.no_grad()
def evaluate(network: Network, args: Args, greedy: bool) -> list[dict[str, float]]:
    """Play fresh episodes in rounds, each to its end or the cap. If greedy, always take the likeliest action."""
    episodes: list[dict[str, float]] = []
    while missing := (args.eval_episodes or 256) - len(episodes):
        games = Games(args, min(missing, 32), stream=1 + len(episodes))
        while games.copies:
            policy = think(network.eval(), games.observe(), args)[0].cpu()
            _, dones, _ = games.step(policy.argmax(dim=-1, keepdim=True) if greedy else torch.multinomial(policy, 1))
            games.copies = [game for game, done in zip(games.copies, dones.tolist()) if not done]
        episodes += games.episodes
        if not args.eval_episodes and sum(episode["length"] for episode in episodes) > 1_000_000:
            break  # an agent that seldom dies would take too long
    return episodes


# ---- The algorithm ends here. Below: Muon, the games, the run's identity and folder, and the command line. ----
PROTOCOLS = {"standard": (0.1, True), "paper": (0.0, False)}  # the chance of a sticky action, and difficulty ramping
LIBRARY = re.compile(r"-packages|/lib(64)?/python3|\\Lib\\|\Wbuilt-in\W|\Wfrozen[')]")  # where installed modules live
FORESEEN = re.compile(r"^--|(OS|FloatingPoint|Import|Memory|wandb.*)Error|(allocate|of) memory|`nan`|loading state_d")


class Muon(torch.optim.Optimizer):
    def step(self, closure: Any = None) -> Any:
        """Momentum, orthogonalised (Jordan et al., 2024). torch's own Muon works in bfloat16, which is slow on CPUs."""
        for weight in (weight for weight in self.param_groups[0]["params"] if weight.grad is not None):
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight)).lerp_(weight.grad, 0.1)
            x = F.normalize(weight.grad.lerp(momentum, 0.9).flatten(), dim=0).view(len(weight), -1)  # Nesterov's form
            for _ in range(3):  # Newton-Schulz steps bring every singular value towards 1
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.7750 * gram) @ x
            weight.detach().sub_(x.view_as(weight), alpha=self.param_groups[0]["lr"])


class Games:
    """Copies of one official MinAtar game, stepped together. A copy whose episode ends starts the next at once."""

    def __init__(self, args: Args, num_copies: int, stream: int) -> None:
        self.args, self.global_step, self.episodes = args, 0, list[dict[str, float]]()
        self.copies = [minatar.Environment(args.env_id, *PROTOCOLS[args.protocol]) for _ in range(num_copies)]
        for i, game in enumerate(self.copies):
            game.seed(np.random.SeedSequence(args.seed, spawn_key=[stream, i]).generate_state(4))
            game.reset()  # the game it was built with came from an unseeded generator
            game.score = game.length = 0
        self.num_channels, self.action_set = game.n_channels, game.minimal_action_set()

    def observe(self) -> Tensor:
        return torch.from_numpy(np.array([game.state() for game in self.copies]).view(np.uint8)).to(self.args.device)

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, dict[int, Tensor]]:
        """The rewards, which episodes ended, and the final board of each copy that the cap cut off."""
        self.global_step += len(self.copies)
        rewards, dones, final_boards = np.zeros(len(actions), np.float32), np.zeros(len(actions), bool), {}
        for i, (game, [action]) in enumerate(zip(self.copies, actions.tolist())):
            reward, terminated = game.act(self.action_set[action])
            rewards[i], game.score, game.length = reward, game.score + reward, game.length + 1
            if terminated or game.length == self.args.max_episode_steps:
                if not terminated:
                    final_boards[i] = torch.tensor(game.state()[None], device=self.args.device)
                episode = {"global_step": self.global_step, "return": round(float(game.score), 9)}
                self.episodes.append(episode | {"length": game.length, "truncated": int(not terminated)})
                dones[i], game.score, game.length = True, 0, 0
                game.reset()
        return torch.from_numpy(rewards).to(actions.device), torch.from_numpy(dones).to(actions.device), final_boards

    def state_dict(self) -> str:  # JSON, which unlike a pickle runs no code when loaded
        data = [(x.score, x.length, x.last_action, vars(x.env) | {"random": x.random.get_state()}) for x in self.copies]
        return json.dumps([self.global_step, data], default=lambda array: array.tolist())

    def load_state_dict(self, text: str) -> None:
        self.global_step, data = json.loads(text)
        for game, (game.score, game.length, game.last_action, state) in zip(self.copies, data):  # type: ignore
            game.random.set_state(tuple(state.pop("random")))
            for name, value in state.items():
                setattr(game.env, name, np.array(value) if isinstance(getattr(game.env, name), np.ndarray) else value)


def describe(thing: Any, seen: dict[int, Any], scope: dict[str, Any]) -> list[Any]:
    """Live code as data to hash, so that patching it makes a new run: the user's in full, and a library's by name."""
    if inspect.iscode(thing):
        used = [scope.get(step.argval) for step in dis.get_instructions(thing) if step.opname == "LOAD_GLOBAL"]
        return [thing.co_code, thing.co_names, *(describe(part, seen, scope) for part in [*thing.co_consts, *used])]
    thing = inspect.unwrap(thing, stop=lambda x: not LIBRARY.search(repr(getattr(x, "__code__", ""))))  # torch's hooks
    name, home = getattr(thing, "__name__", None), inspect.getmodule(thing)
    label = name or re.sub(r" at 0x\w+", "", repr(thing.tolist() if isinstance(thing, Tensor | np.ndarray) else thing))
    from_library = home != inspect.getmodule(Run) and LIBRARY.search(str(home))
    if id(thing) in seen or thing is Run or (from_library and (name or not callable(thing))):  # a partial is followed
        return [label]
    seen[id(thing)], parts = thing, gc.get_referents(thing)
    if inspect.isfunction(thing):
        parts, scope = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, thing.__closure__], thing.__globals__
    elif inspect.ismodule(thing) or inspect.isclass(thing):
        parts = [(key, part) for key, part in inspect.getmembers(thing) if key[:2] != "__" or inspect.isfunction(part)]
    return [label, *(describe(part, seen, scope) for part in parts)]


def make_config(args: Args, first_weights: dict[str, Tensor]) -> dict[str, Any]:
    """Its fingerprint follows the settings and the code that will run, but not the code's comments or layout."""
    text = re.sub(r'(?ms)^ *""".*?"""\n', "", ast.unparse(ast.parse(SOURCE))).replace('"', "'")
    imports = ", ".join(re.findall(r"(?m)^ *(?:from|import) (.+?)(?: import .*)?$", text))
    specs = {name: util.find_spec(top, __package__) for name, top in re.findall(r"(?:^|, )((\.|\w+)[\w.]*)", imports)}
    modules = [import_module(x, __package__) for x, spec in specs.items() if spec and not LIBRARY.search(str(spec))]
    patched = not SOURCE or describe(train, {}, {}) != AS_IMPORTED  # has Python replaced a part of this file?
    code = hashlib.sha256(f"{text}{describe([modules, patched and train], {}, {})}".encode()).hexdigest()[:8]
    settings = TypeAdapter(Args).dump_python(args) | {"init_from": [x.tolist() for x in first_weights.values()]}
    config = {"format_version": 2, "script": NAME, "code": code, "patched": patched, "settings": vars(args)}
    config["fingerprint"] = hashlib.sha256(f"{code}{settings}".encode()).hexdigest()[:10]
    config["versions"] = {"python": sys.version} | {p: metadata.version(p) for p in ("torch", "numpy", "minatar")}
    config["sticky_action_prob"], config["difficulty_ramping"] = PROTOCOLS[args.protocol]
    return config | dict(changed=TypeAdapter(Args).dump_python(args, exclude_defaults=True), run_id=os.urandom(8).hex())


def mean(episodes: list[dict[str, Any]], key: str = "return") -> float | None:
    return sum(float(episode[key]) for episode in episodes) / len(episodes) if episodes else None


def show(label: str, x: Any) -> None:
    print(label, "no finished episode" if x is None else f"{x:.2f}" if isinstance(x, float) else x, flush=True)


class Run(contextlib.ExitStack):  # a run's folder; the checkpoint also holds its other files, to write them again
    turn = threading.RLock()  # threads share torch's generator, so their runs take turns

    def open(self, args: Args, state: dict[str, Any]) -> None:
        self.args, self.state, self.games, self.seconds, self.summary = args, state, state["games"], 0.0, None
        if args.init_from:
            state["network"].load_state_dict(self.read(args.init_from.expanduser())["network"])
        config = make_config(args, state["network"].state_dict() if args.init_from else {})
        name = f"{args.env_id}__{quote(args.exp_name, safe='')}__{args.seed}__{config['fingerprint']}"
        self.folder = args.runs_dir.expanduser() / name
        self.enter_context(filelock.FileLock(self.folder / "lock", timeout=0))
        self.files = {"config.json": json.dumps(config, indent=2, default=str), "script.py": SOURCE, "metrics.csv": ""}
        self.files["episodes.csv"] = "global_step,return,length,truncated\n"
        if (self.folder / "checkpoint.pt").exists():
            checkpoint = self.read(self.folder)
            for key, thing in state.items():
                thing.load_state_dict(checkpoint[key])
            self.files, self.seconds = checkpoint["files"], checkpoint["seconds"]
            self.games.episodes = list(csv.DictReader(self.files["episodes.csv"].splitlines()))
            torch.set_rng_state(checkpoint["generator"])
            self.write(self.files)
        with contextlib.suppress(OSError, ValueError):
            self.summary = json.loads((self.folder / "summary.json").read_bytes())
        print(self.folder, "is finished" if self.summary else f"starts at step {self.games.global_step:,}", flush=True)
        if args.tensorboard and not self.summary:
            writer = import_module("torch.utils.tensorboard").SummaryWriter
            self.board = self.enter_context(writer(self.folder, purge_step=self.games.global_step + 1))
        if args.track and not self.summary:
            about = dict(id=json.loads(self.files["config.json"])["run_id"], name=name, config=args, resume="allow")
            self.wandb = import_module("wandb").init(args.wandb_entity, args.wandb_project_name, self.folder, **about)
            self.push(lambda error, *_: self.wandb.finish(exit_code=int(error not in (None, KeyboardInterrupt))))
            self.wandb.define_metric("*", step_metric="global_step")

    def updates(self) -> Iterator[float]:  # yields once an update, and keeps snapshots and checkpoints in between
        games, batch_size, saved = self.games, self.args.num_envs * self.args.num_steps, -np.inf
        total = self.args.total_timesteps // batch_size * batch_size
        while games.global_step < total and not self.summary:
            self.started, self.logged_episodes = time.perf_counter(), len(games.episodes)
            yield 1 - games.global_step / total
            if self.args.save_every and games.global_step % self.args.save_every < batch_size:
                self.write({f"snapshot-{games.global_step}.pt": {"network": self.state["network"].state_dict()}})
            if games.global_step == total or self.started - saved > 20:  # seconds
                checkpoint, saved = {name: thing.state_dict() for name, thing in self.state.items()}, self.started
                checkpoint |= {"files": self.files, "seconds": self.seconds, "generator": torch.get_rng_state()}
                self.write({"checkpoint.pt": checkpoint} | self.files)
                show(f"step {games.global_step:,} of {total:,}, last", mean(games.episodes[-100:]))

    def log(self, losses: dict[str, Tensor]) -> None:
        step, episodes = self.games.global_step, self.games.episodes[self.logged_episodes :]
        if not all(x.isfinite().all() for x in [*losses.values(), *self.state["network"].parameters()]):
            raise FloatingPointError(f"a loss or weight is not finite at step {step:,}")  # before it is checkpointed
        self.seconds += time.perf_counter() - self.started
        row = {"global_step": step, "seconds": round(self.seconds, 3), "charts/SPS": round(step / self.seconds)}
        row |= {f"charts/episodic_{name}": mean(episodes, name) for name in ("return", "length")}
        row |= {f"losses/{name}": loss.item() for name, loss in losses.items()}
        for name, rows in [("metrics.csv", [row]), ("episodes.csv", episodes)]:
            lines = [",".join("" if x is None else f"{x:.15g}" for x in cells.values()) + "\n" for cells in rows]
            self.files[name] = (self.files[name] or ",".join(row) + "\n") + "".join(lines)
        for name in [name for name in row if self.args.tensorboard and row[name] is not None]:
            self.board.add_scalar(name, row[name], step)
        if self.args.track:
            self.wandb.log(row)

    def finish(self, played: list[dict], greedy: list[dict], sampled: list[dict]) -> dict[str, Any]:
        summary = {"global_step": self.games.global_step, "protocol": self.args.protocol, "seconds": self.seconds}
        for prefix, episodes in [("", played), ("eval_", greedy), ("eval_sampled_", sampled)]:
            summary[f"{prefix}episodes"] = len(episodes)
            summary[f"{prefix}capped_episodes"] = sum(int(episode["truncated"]) for episode in episodes)
        summary |= dict(overall=mean(played), last=mean(played[-100:]), eval=mean(greedy), eval_sampled=mean(sampled))
        if self.args.track:
            self.wandb.summary.update(summary)
        self.write({"summary.json": json.dumps(summary, indent=2)})
        return summary

    def write(self, files: dict[str, Any]) -> None:  # text or tensors; a crash leaves the old file or the new one
        for name, content in torch.utils._pytree.tree_map_only(Tensor, Tensor.cpu, files).items():
            with open(self.folder / "partial", "wb") as file:
                file.write(content.encode()) if isinstance(content, str) else torch.save(content, file)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, self.folder / name)

    def read(self, path: Path) -> dict[str, Any]:
        path = path / "checkpoint.pt" if path.is_dir() else path
        with contextlib.suppress(OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
            if not zipfile.ZipFile(path).testzip():  # torch itself does not look at the checksums
                return torch.load(path, map_location="cpu", weights_only=True)
        raise OSError(f"{path} is missing or damaged: restore it from a copy, or remove it")


def checked(args: Args) -> Args:  # the settings made regular, or a refusal that names the flag at fault
    args = TypeAdapter(Args).validate_python(vars(args))
    args.env_id = re.sub(r"^minatar/|[-_\s]|v1$", "", args.env_id.strip().lower()).replace("spacei", "space_i")
    args.device = ("cuda" if torch.cuda.is_available() else "cpu") if args.device == "auto" else args.device
    if args.env_id not in (games := ("asterix", "breakout", "freeway", "seaquest", "space_invaders")):
        raise ValueError(f"--env-id must be one of {', '.join(games)}; and not -v0, which means all six actions")
    if not vars(args).get("num_minibatches", 1) <= args.num_envs * args.num_steps <= min(args.total_timesteps, 2**18):
        raise ValueError("--num-envs x --num-steps must be from --num-minibatches to min(--total-timesteps, 262,144)")
    if not getattr(torch, args.device).is_available():
        raise ValueError(f"--device {args.device}: torch finds no such device here")
    return args


def main() -> None:
    words = [re.sub(r"^(--[\w-]+)=True$", r"\1", re.sub(r"^--([\w-]+)=False$", r"--no-\1", x)) for x in sys.argv[1:]]
    whole = PrimitiveConstructorSpec(1, "INT", lambda text: float(*text), lambda _: True, lambda number: [str(number)])
    (registry := ConstructorRegistry()).primitive_rule(lambda flag: whole if flag.type is int else None)  # reads 1e7
    try:
        for name, value in train(tyro.cli(Args, args=words, description=__doc__, registry=registry)).items():
            show(f"{name:29}", value)
    except KeyboardInterrupt:
        print("stopped: the same command goes on", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:
        os._exit(141)
    except filelock.Timeout as error:
        sys.exit(f"error: another process is already running this; if none is, delete {error.lock_file}")
    except Exception as error:
        cause = " ".join(str(error.__context__ if "inline_container" in str(error) else error).split())[:300]
        if isinstance(error, ValidationError):
            cause = "--{loc[0]}: {msg}".format(**error.errors()[0]).replace("_", "-")
        if not FORESEEN.search(f"{cause} {type(error).mro()}"):  # bad flags, files, numbers or a lack of memory
            raise  # a bug deserves its traceback
        print(f"error: {cause or repr(error)}", file=sys.stderr)
        sys.exit(2 if cause.startswith("--") else 1)


AS_IMPORTED = describe(train, {}, {})
if __name__ == "__main__" and "kernel_launcher" not in sys.argv[0]:  # in a notebook, call train(Args(...)) yourself
    main()
