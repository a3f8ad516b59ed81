"""The peer of the speed benchmark: Stable-Baselines3's PPO on MinAtar, with a stock network or our scripts'.

It uses MinAtar's own Gymnasium wrapper under the `standard` protocol, on one thread, is evaluated
as our scripts are, and prints its result as one line of JSON.
"""

import json
import time
from dataclasses import asdict, dataclass
from typing import Any, Literal

import gymnasium
import torch
import tyro
from minatar.gym import BaseEnv
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize
from torch import Tensor, nn

import ppo_baseline


@dataclass
class Settings:
    """The defaults are where the search in experiments.py starts: the best that we found on Asterix."""

    env_id: str = "asterix"
    seed: int = 1
    total_timesteps: int = 10_000_000
    num_envs: int = 128
    num_steps: int = 32
    num_minibatches: int = 8
    update_epochs: int = 4
    learning_rate: float = 0.0025
    gamma: float = 0.99
    gae_lambda: float = 0.8
    clip_coef: float = 0.2
    ent_coef: float = 0.01
    vf_coef: float = 0.5
    normalize_rewards: bool = True
    our_network: bool = False
    eval_episodes: int | None = None
    device: Literal["cpu", "cuda"] = "cpu"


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
        self.layers = ppo_baseline.PooledTrunk(observation_space.shape[-1])

    def forward(self, boards: Tensor) -> Tensor:
        return self.layers(boards.permute(0, 3, 1, 2))


class AsOurNetwork(nn.Module):
    """SB3's policy, with the outputs of ppo_baseline.Network."""

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, boards: Tensor) -> tuple[Tensor, Tensor]:
        features = self.policy.extract_features(boards)  # with net_arch=[], both heads read these
        return self.policy.action_net(features), self.policy.value_net(features).squeeze(1)


def make_model(settings: Settings) -> PPO:
    torch.set_num_threads(1)
    games: VecEnv = DummyVecEnv([lambda: BaseEnv(settings.env_id, use_minimal_action_set=True)] * settings.num_envs)
    games = VecMonitor(games)
    games = VecNormalize(games, norm_obs=False, gamma=settings.gamma) if settings.normalize_rewards else games
    return PPO(
        "MlpPolicy",
        games,
        policy_kwargs={"features_extractor_class": OurTrunk if settings.our_network else StockTrunk, "net_arch": []},
        learning_rate=LinearSchedule(settings.learning_rate, 0.0, 1.0),
        n_steps=settings.num_steps,
        batch_size=settings.num_envs * settings.num_steps // settings.num_minibatches,
        n_epochs=settings.update_epochs,
        gamma=settings.gamma,
        gae_lambda=settings.gae_lambda,
        clip_range=settings.clip_coef,
        ent_coef=settings.ent_coef,
        vf_coef=settings.vf_coef,
        seed=settings.seed * settings.num_envs,  # SB3 seeds copy i with seed + i
        device=settings.device,
    )


def learn(settings: Settings) -> tuple[PPO, float]:
    """The trained model, and the seconds of training."""
    model, start = make_model(settings), time.perf_counter()
    return model.learn(settings.total_timesteps), time.perf_counter() - start


def scores(model: PPO, settings: Settings) -> dict[str, float | None]:
    """Last, and both final scores by the scripts' own evaluation."""
    network: Any = AsOurNetwork(model.policy)
    args = ppo_baseline.Args(
        env_id=settings.env_id, seed=settings.seed, eval_episodes=settings.eval_episodes, device=settings.device
    )
    return {
        "last": ppo_baseline.mean(list(model.ep_info_buffer or []), "r"),  # SB3 keeps the last 100
        "eval": ppo_baseline.mean(ppo_baseline.evaluate(network, args, greedy=True)),
        "eval_sampled": ppo_baseline.mean(ppo_baseline.evaluate(network, args, greedy=False)),
    }


def main() -> None:
    settings = tyro.cli(Settings, description=__doc__)
    model, seconds = learn(settings)
    print(json.dumps(asdict(settings) | scores(model, settings) | {"seconds": seconds}))


if __name__ == "__main__":
    main()
