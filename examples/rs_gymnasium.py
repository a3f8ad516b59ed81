# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "numpy", "gymnasium>=1.1", "tyro", "pydantic", "matplotlib"]
# ///
"""The whole of SignPG-RS in one file, for any Gymnasium task with discrete actions. Copy it to your own problem.

    improve   pi' = softmax(logits + eta * sign(A)), where A = Q - E_pi[Q]
    act       a ~ pi'
    learn     TD error of Q + feature regulariser + KL(pi' || pi)

The paper (Kong, Wu and Zhang, AAAI 2024) says no more: the rest is our choice, and what we add is marked "Ours".
"""

import sys
from dataclasses import dataclass
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from matplotlib.figure import Figure
from pydantic import Field, PositiveFloat, PositiveInt, TypeAdapter, ValidationError
from torch import Tensor, nn

NUM_ENVS, NUM_STEPS, NUM_MINIBATCHES, FIGURE = 32, 32, 4, "rs_gymnasium.png"


@dataclass
class Args:
    env_id: str = "CartPole-v1"  # any registered task; module:Name-v0 imports your own first
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 1
    total_timesteps: Annotated[float, Field(ge=NUM_ENVS * NUM_STEPS, le=1e12)] = 8e5  # rounded down to whole batches
    eval_rounds: PositiveInt = 32  # the final score is of this many fresh episodes on each of NUM_ENVS copies
    max_episode_steps: PositiveInt = 2000  # an episode is cut off here, unless the task does so sooner
    reward_scale: PositiveFloat = 0.1  # the learner sees the rewards times this: keep returns within about 10
    eta: Annotated[float, Field(ge=0, le=100)] = 0.1  # step size of the improvement
    gamma: Annotated[float, Field(ge=0, lt=1)] = 0.99  # discount factor
    td_lambda: Annotated[float, Field(ge=0, le=1)] = 0.65  # targets look ahead one step at 0, the whole rollout at 1
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.004  # Adam's step; falls quadratically to 0
    tau: Annotated[float, Field(ge=0, le=100)] = 0.05  # Ours: the soft advantage A - tau * log pi; falls linearly to 0


def improve(logits: Tensor, advantages: Tensor, eta: float) -> Tensor:
    return logits + eta * advantages.sign()


def centre(action_values: Tensor, policy: Tensor) -> Tensor:
    return action_values - (policy * action_values).sum(dim=-1, keepdim=True)


class Network(nn.Module):
    def __init__(self, size: int, num_actions: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(size, 64), nn.ELU(), nn.Linear(64, 64), nn.ELU())
        self.head, self.sizes = nn.Linear(64, 2 * num_actions + 1), [num_actions, 1, num_actions]
        nn.init.normal_(self.head.weight, std=0.001)
        nn.init.zeros_(self.head.bias)
        self.spread = nn.Buffer(torch.ones(()))  # Ours: the advantages' unit, which train() measures

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Logits [B, A], V [B], raw advantages [B, A] and features. Q = V + centre(raw, pi')."""
        features = self.trunk(observations)
        logits, values, raw_advantages = self.head(features).split(self.sizes, dim=1)
        return logits, values.squeeze(1), 0.3 * raw_advantages, features  # 0.3: actions differ less than states do


@torch.no_grad()
def think(network: Network, observations: Tensor, eta: float, tau: float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
    """pi' [B, A], V [B] and Q [B, A]. A is centred under pi to improve it; V is the value of pi'."""
    logits, values, raw_advantages, _ = network(observations)
    soft_advantages = raw_advantages / network.spread - tau * logits  # Ours; the paper has raw_advantages alone
    improved_policy = improve(logits, centre(soft_advantages, logits.softmax(dim=-1)), eta).softmax(dim=-1)
    return improved_policy, values, values[:, None] + centre(raw_advantages, improved_policy)


class Task:
    """One copy of the task, with flat observations, that starts a new episode as soon as one ends."""

    def __init__(self, args: Args, seed: int) -> None:
        env = gym.wrappers.TimeLimit(gym.make(args.env_id), args.max_episode_steps)
        self.env: Any = gym.wrappers.FlattenObservation(env)  # discrete parts become one-hot; scale the rest to about 1
        if not isinstance(env.action_space, gym.spaces.Discrete):
            raise gym.error.Error(f"{args.env_id} is refused: RS needs Discrete actions, to give each a logit and a Q")
        self.observation, self.score, self.returns = self.env.reset(seed=seed)[0], 0.0, list[float]()

    def step(self, action: int) -> tuple[float, bool, np.ndarray | None]:
        """The reward, whether the episode ended, and its final observation if it was only cut off."""
        final, reward, terminated, truncated, _ = self.env.step(int(self.env.action_space.start) + action)
        self.observation, self.score = final, self.score + float(reward)
        if done := terminated or truncated:
            self.returns.append(self.score)
            self.observation, self.score = self.env.reset()[0], 0.0
        return float(reward), bool(done), final if truncated and not terminated else None


def stack(observations: list[Any]) -> Tensor:
    return torch.tensor(np.array(observations), dtype=torch.float32)


@torch.no_grad()
def rollout(network: Network, tasks: list[Task], tau: float, args: Args) -> list[Tensor]:
    steps = []
    for _ in range(NUM_STEPS):
        observations = stack([task.observation for task in tasks])
        improved_policy, values, q = think(network, observations, args.eta, tau)
        actions = torch.multinomial(improved_policy, 1)
        paid, ended, finals = zip(*(task.step(action) for task, [action] in zip(tasks, actions.tolist())))
        owed = [0.0 if x is None else network(stack([x]))[1].item() for x in finals]  # V of a cut-off episode's end
        rewards, dones = args.reward_scale * torch.tensor(paid) + args.gamma * torch.tensor(owed), torch.tensor(ended)
        steps.append((observations, actions, improved_policy, values, q.gather(1, actions)[:, 0], rewards, dones))
    observations, actions, improved_policy, values, q, rewards, dones = map(torch.stack, zip(*steps))
    targets = td_targets(rewards, dones, values, q, network(stack([task.observation for task in tasks]))[1], args)
    return [x.flatten(0, 1) for x in (observations, actions, improved_policy, values, targets)]


def td_targets(rewards: Tensor, dones: Tensor, values: Tensor, q: Tensor, last_values: Tensor, args: Args) -> Tensor:
    """G_t = r_t + gamma * [V_t+1 + lambda * (G_t+1 - Q_t+1)] within an episode: the lambda-return for Q."""
    targets, future = torch.empty_like(rewards), last_values
    for t in reversed(range(len(rewards))):
        targets[t] = rewards[t] + args.gamma * future * ~dones[t]
        future = values[t] + args.td_lambda * (targets[t] - q[t])
    return targets


def loss(network: Network, batch: list[Tensor]) -> Tensor:
    observations, actions, improved_policy, old_values, targets = batch
    logits, values, raw_advantages, features = network(observations)
    advantages = centre(raw_advantages, improved_policy).gather(1, actions)[:, 0]
    td = F.mse_loss(values + advantages, targets) / 2
    feature = features.square().sum(dim=-1).logsumexp(dim=0)  # log sum_i exp |f(s_i)|^2 (Le Lan et al., 2022)
    kl = F.kl_div(logits.log_softmax(dim=-1), improved_policy, reduction="batchmean")
    papers_loss = 2 * td + 0.0001 * feature + 0.3 * kl
    return papers_loss + F.mse_loss(advantages, targets - old_values) / (2 * network.spread**2)  # Ours: fit A alone too


def train(args: Args) -> tuple[Network, list[tuple[int, float]], float]:
    """The agent, its learning curve, and the mean return of fresh episodes that take the likeliest action."""
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    seeds = np.random.SeedSequence(args.seed).generate_state(2 * NUM_ENVS).reshape(2, -1).tolist()
    tasks, judges = ([Task(args, seed) for seed in half] for half in seeds)
    network = Network(len(tasks[0].observation), int(tasks[0].env.action_space.n))
    adam, curve = torch.optim.Adam(network.parameters(), fused=True), []
    for update in range(updates := int(args.total_timesteps) // (NUM_ENVS * NUM_STEPS)):
        remaining = 1 - update / updates
        adam.param_groups[0]["lr"] = args.learning_rate * remaining**2
        *_, values, targets = batch = rollout(network, tasks, args.tau * remaining, args)
        network.spread.fill_((targets - values).std() + 1e-4)  # Ours
        for indices in torch.randperm(len(targets)).tensor_split(NUM_MINIBATCHES):
            network.zero_grad()
            loss(network, [x[indices] for x in batch]).backward()
            if not nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
                raise FloatingPointError("the loss is not finite: scale the rewards and observations down")
            adam.step()
        if latest := [task.returns[-1] for task in tasks if task.returns]:
            curve.append(((update + 1) * NUM_ENVS * NUM_STEPS, float(np.mean(latest))))
    while playing := [task for task in judges if len(task.returns) < args.eval_rounds]:
        actions = think(network, stack([task.observation for task in playing]), args.eta)[0].argmax(dim=-1)
        for task, action in zip(playing, actions.tolist()):
            task.step(action)
    return network, curve, float(np.mean([task.returns for task in judges]))


def main() -> None:
    try:
        _, curve, score = train(args := TypeAdapter(Args).validate_python(vars(tyro.cli(Args, description=__doc__))))
    except ValidationError as error:
        sys.exit("error: --{loc[0]}: {msg}".format(**error.errors()[0]).replace("_", "-"))
    except (gym.error.Error, ImportError, FloatingPointError) as error:
        sys.exit(f"error: {error}")
    print(f"{args.env_id}: mean return {score:.2f} in {args.eval_rounds * NUM_ENVS} greedy episodes; see {FIGURE}")
    figure = Figure(figsize=(8, 3), layout="constrained")
    figure.add_subplot(title=args.env_id, xlabel="Steps", ylabel="Return in training").plot(*zip(*curve))
    figure.savefig(FIGURE, dpi=110)


if __name__ == "__main__":
    main()
