"""The peer of the speed benchmark: Stable-Baselines3's PPO on MinAtar, with a stock network or our scripts'.

It uses MinAtar's own Gymnasium wrapper under the `standard` protocol, on one thread, and prints
its result as one line of JSON.
"""

import json
import time
from dataclasses import asdict, dataclass
from typing import Any

import gymnasium
import numpy as np
import torch
import tyro
from minatar.gym import BaseEnv
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize
from torch import Tensor, nn

import rs_signpg


@dataclass
class Settings:
    """The defaults are the best that we found on Asterix."""

    env_id: str = "asterix"
    seed: int = 1
    total_timesteps: int = 10_000_000
    num_envs: int = 128
    num_steps: int = 32
    num_minibatches: int = 8
    update_epochs: int = 4
    learning_rate: float = 0.0025
    gae_lambda: float = 0.8
    clip_coef: float = 0.2
    ent_coef: float = 0.01
    vf_coef: float = 0.5
    normalize_rewards: bool = True
    our_network: bool = False
    device: str = "cpu"


class StockTrunk(BaseFeaturesExtractor):
    """A convolution and a hidden layer, in the stock modules that a user of SB3 would write."""

    def __init__(self, observation_space: gymnasium.spaces.Box) -> None:
        super().__init__(observation_space, features_dim=128)
        self.layers = nn.Sequential(
            nn.Conv2d(observation_space.shape[-1], 32, kernel_size=4, stride=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(512, 128),
            nn.ReLU(),
        )

    def forward(self, boards: Tensor) -> Tensor:
        return self.layers(boards.permute(0, 3, 1, 2))


class OurTrunk(BaseFeaturesExtractor):
    def __init__(self, observation_space: gymnasium.spaces.Box) -> None:
        super().__init__(observation_space, features_dim=128)
        self.layers = rs_signpg.PooledTrunk(observation_space.shape[-1])

    def forward(self, boards: Tensor) -> Tensor:
        return self.layers(boards.permute(0, 3, 1, 2))


def make_model(settings: Settings) -> PPO:
    torch.set_num_threads(1)
    games: VecEnv = DummyVecEnv([lambda: BaseEnv(settings.env_id, use_minimal_action_set=True)] * settings.num_envs)
    monitored = VecMonitor(games)
    return PPO(
        "MlpPolicy",
        VecNormalize(monitored, norm_obs=False) if settings.normalize_rewards else monitored,
        policy_kwargs={"features_extractor_class": OurTrunk if settings.our_network else StockTrunk, "net_arch": []},
        learning_rate=LinearSchedule(settings.learning_rate, 0.0, 1.0),
        n_steps=settings.num_steps,
        batch_size=settings.num_envs * settings.num_steps // settings.num_minibatches,
        n_epochs=settings.update_epochs,
        gae_lambda=settings.gae_lambda,
        clip_range=settings.clip_coef,
        ent_coef=settings.ent_coef,
        vf_coef=settings.vf_coef,
        seed=settings.seed * settings.num_envs,  # SB3 seeds copy i with seed + i
        device=settings.device,
    )


def train(settings: Settings) -> dict[str, Any]:
    """Train to the end, and return the settings with Last and the seconds of training."""
    model = make_model(settings)
    start = time.perf_counter()
    model.learn(settings.total_timesteps)
    seconds = time.perf_counter() - start
    returns = [episode["r"] for episode in model.ep_info_buffer or []]  # SB3 keeps the last 100
    return {**asdict(settings), "last": float(np.mean(returns)) if returns else None, "seconds": seconds}


if __name__ == "__main__":
    print(json.dumps(train(tyro.cli(Settings, description=__doc__))))
