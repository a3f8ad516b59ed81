"""Lesson 5: SignPG-RS on your own task: any Gymnasium environment with vector observations and discrete actions.

The rollout, losses and Muon are rs_signpg.py's own. Only the network and the batch of games are new.

    python -m examples.rs_gymnasium --env-id Acrobot-v1
"""

import sys
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro
from matplotlib.figure import Figure
from torch import Tensor, nn

import rs_signpg

from .mdp import save


class Network(nn.Module):
    """The outputs of rs_signpg.Network, from a vector."""

    def __init__(self, size: int, num_actions: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(size, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
        self.head, self.sizes = nn.Linear(64, 2 * num_actions + 1), [num_actions, 1, num_actions]
        nn.init.normal_(self.head.weight, std=0.001)
        nn.init.zeros_(self.head.bias)
        self.spread = nn.Buffer(torch.ones(()))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        features = self.trunk(observations)
        logits, values, raw_advantages = self.head(features).split(self.sizes, dim=1)
        return logits, values.squeeze(1), 0.3 * raw_advantages, features


class Tasks:
    """A Gymnasium vector environment with the two methods of rs_signpg.Games that a rollout calls."""

    def __init__(self, env_id: str, num_envs: int, seed: np.random.SeedSequence, reward_scale: float) -> None:
        # By default Gymnasium resets on the step after an episode ends, and that step is no transition to learn from.
        # SAME_STEP resets at once, and hands over the episode's last observation in info["final_obs"].
        self.envs = gym.make_vec(env_id, num_envs, "sync", {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP})
        actions, observations = self.envs.single_action_space, self.envs.single_observation_space
        if not isinstance(actions, gym.spaces.Discrete) or len(observations.shape or ()) != 1:
            raise gym.error.Error(f"{env_id} must have discrete actions and vector observations")
        self.start, self.num_actions, self.reward_scale = actions.start, int(actions.n), reward_scale
        self.observations, _ = self.envs.reset(seed=seed.generate_state(num_envs).tolist())
        self.running = np.zeros(num_envs)
        self.returns: list[list[float]] = [[] for _ in range(num_envs)]  # each copy's finished episodes

    def observe(self) -> Tensor:
        return torch.tensor(self.observations, dtype=torch.float32)

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, dict[int, Tensor]]:
        self.observations, rewards, terminated, truncated, info = self.envs.step(actions[:, 0].numpy() + self.start)
        done, capped = terminated | truncated, truncated & ~terminated
        self.running += rewards
        for i in done.nonzero()[0]:
            self.returns[i].append(self.running[i])
            self.running[i] = 0
        finals = {i: torch.tensor(info["final_obs"][i][None], dtype=torch.float32) for i in capped.nonzero()[0]}
        return torch.tensor(self.reward_scale * rewards, dtype=torch.float32), torch.tensor(done), finals


def update(network: Any, optimizers: list[torch.optim.Optimizer], batch: dict[str, Tensor], args: Any) -> None:
    network.spread.fill_((batch["targets"] - batch["values"]).std() + 1e-4)
    for indices in torch.randperm(len(batch["targets"])).tensor_split(args.num_minibatches):
        network.zero_grad()
        rs_signpg.losses(network, {name: x[indices] for name, x in batch.items()}, args)["loss"].backward()
        if not nn.utils.clip_grad_norm_(network.parameters(), args.max_grad_norm).isfinite():
            raise FloatingPointError("the loss is not finite")
        for optimizer in optimizers:
            optimizer.step()


def train(env_id: str, seed: int, total_timesteps: int, reward_scale: float = 0.1) -> tuple[np.ndarray, float]:
    """Returns rows of step and the copies' latest returns' mean, and the mean return of 100 fresh episodes."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    training_seed, evaluation_seed = np.random.SeedSequence(seed).spawn(2)
    args = rs_signpg.Args(num_envs=32, num_minibatches=4)
    tasks: Any = Tasks(env_id, args.num_envs, training_seed, reward_scale)
    network: Any = Network(tasks.observe().shape[1], tasks.num_actions)
    muon = rs_signpg.Muon([network.trunk[0].weight, network.trunk[2].weight], {})
    adam = torch.optim.Adam([network.trunk[0].bias, network.trunk[2].bias, *network.head.parameters()])
    batch_size, curve = args.num_envs * args.num_steps, []
    for step in range(0, total_timesteps, batch_size):
        remaining = 1 - step / total_timesteps
        adam.param_groups[0]["lr"] = args.learning_rate * remaining**2
        muon.param_groups[0]["lr"] = args.muon_learning_rate * remaining**2
        update(network, [adam, muon], rs_signpg.rollout(network, tasks, args.tau * remaining, args), args)
        if all(tasks.returns):
            curve.append((step + batch_size, np.mean([returns[-1] for returns in tasks.returns])))

    tasks = Tasks(env_id, 100, evaluation_seed, reward_scale)
    with torch.no_grad():
        for _ in range(args.max_episode_steps):  # each copy's first episode counts, however long it takes
            tasks.step(rs_signpg.think(network, tasks.observe(), args)[0].argmax(dim=-1, keepdim=True))
            if all(tasks.returns):
                break
    firsts = [returns[0] if returns else so_far for returns, so_far in zip(tasks.returns, tasks.running)]
    return np.reshape(curve, (-1, 2)), float(np.mean(firsts))


def main(env_id: str = "CartPole-v1", seed: int = 1, total_timesteps: float = 3e5, reward_scale: float = 0.1) -> None:
    """Train SignPG-RS on a Gymnasium task.

    Args:
        reward_scale: The learner sees the rewards times this. Choose it so that values stay within about 10.
    """
    if not (seed >= 0 and 1024 <= total_timesteps < np.inf and 0 < reward_scale < np.inf):
        sys.exit("error: --seed must be at least 0, --total-timesteps at least 1024, and --reward-scale positive")
    try:
        curve, score = train(env_id, seed, int(total_timesteps), reward_scale)
    except (gym.error.Error, FloatingPointError) as error:
        sys.exit(f"error: {error}")
    print(f"{env_id}: mean return {score:.1f} over 100 fresh episodes, after {total_timesteps:,.0f} steps")
    figure = Figure(figsize=(5, 3), layout="constrained")
    figure.add_subplot(title=env_id, xlabel="Steps", ylabel="Episode return").plot(*curve.T)
    save(figure, __file__)


if __name__ == "__main__":
    tyro.cli(main)
