"""Stable-Baselines3's PPO in the paper's likely set-up, as a check of ours. It prints each batch's mean return."""

import gymnasium
import numpy as np
import torch
import tyro
from minatar.gym import BaseEnv
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor
from torch import Tensor

import ppo_baseline


class DAETrunk(BaseFeaturesExtractor):
    def __init__(self, observation_space: gymnasium.spaces.Box) -> None:
        super().__init__(observation_space, features_dim=256)
        self.layers = ppo_baseline.Network(observation_space.shape[-1], 1, "dae").trunk

    def forward(self, boards: Tensor) -> Tensor:
        return self.layers(boards.permute(0, 3, 1, 2))


def check(env_id: str = "breakout", seed: int = 1, batches: int = 16) -> None:
    """Train for the first batches of the 77."""
    torch.set_num_threads(1)
    rules = {"use_minimal_action_set": True, "sticky_action_prob": 0, "difficulty_ramping": False}
    games, remaining = VecMonitor(DummyVecEnv([lambda: BaseEnv(env_id, **rules)] * 1024)), 1.0
    model = PPO(
        "MlpPolicy",
        games,
        policy_kwargs={"features_extractor_class": DAETrunk, "net_arch": []},
        learning_rate=lambda _: 0.00025 * remaining,
        clip_range=lambda _: 0.1 * remaining,
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        ent_coef=0.01,
        stats_window_size=2**17,
        seed=seed * 1024,  # SB3 seeds copy i with seed + i
        device="cpu",
    )
    for batch in range(batches):
        remaining = 1 - batch / 77
        episodes = model.learn(1024 * 128, reset_num_timesteps=False).ep_info_buffer
        assert episodes is not None
        print(f"batch {batch + 1}: {np.mean([episode['r'] for episode in episodes]):.2f}", flush=True)
        episodes.clear()


if __name__ == "__main__":
    tyro.cli(check, description=__doc__)
