"""Train in the paper's likely set-up on a GPU, with the gradient step replayed as a CUDA graph.

A run has 158,000 small gradient steps, and launching their kernels one by one takes longer than running them. The
network, rollout and losses are the script's. It has none of our additions, and keeps no run folder.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..agent import Agent


def as_graph(step: Callable[[], None], adam: torch.optim.Adam) -> Callable[[], None]:
    """Recording needs a few real steps first. They are taken at a step size of 0, and Adam then forgets them."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    for state in adam.state.values():
        for moment in state.values():
            moment.zero_()
    return graph.replay


def train_graphed(script: Any, args: Any) -> tuple[Agent, Any]:
    """The trained agent, and its games with their episodes. On the CPU it takes the same steps, without a graph."""
    torch.manual_seed(args.seed)
    torch.set_num_threads(args.threads)
    games, is_rs, on_gpu = script.Games(args, args.num_envs, stream=0), hasattr(args, "eta"), args.device == "cuda"
    network = script.Network(games.num_channels, len(games.action_set), args.network).to(args.device)
    size, batch = args.num_envs * args.num_steps, dict[str, Tensor]()
    # A graph reads its inputs from fixed places, so whatever changes is written into these and into the batch.
    learning_rate, clip = torch.zeros((), device=args.device), torch.zeros((), device=args.device)
    indices = torch.arange(size // args.num_minibatches, device=args.device)
    adam = torch.optim.Adam(network.parameters(), learning_rate, fused=True, capturable=on_gpu)

    def step() -> None:
        minibatch = {name: x[indices] for name, x in batch.items()}
        network.zero_grad()
        script.losses(network, minibatch, *([] if is_rs else [clip, args.ent_coef]), args)["loss"].backward()
        nn.utils.clip_grad_norm_(network.parameters(), args.max_grad_norm)
        adam.step()

    updates, take_step = args.total_timesteps // size, step
    for update in range(updates):
        for name, x in script.rollout(network, games, *([0.0] if is_rs else []), args).items():
            batch.setdefault(name, x).copy_(x)
        if on_gpu and update == 0:
            take_step = as_graph(step, adam)
        learning_rate.fill_(args.learning_rate * (1 - update / updates) ** args.anneal_power)
        clip.fill_(0 if is_rs else args.clip_coef * (1 - update / updates))
        for _ in range(args.update_epochs):
            for chosen in torch.randperm(size).to(args.device).view(args.num_minibatches, -1):
                indices.copy_(chosen)
                take_step()
    return Agent(script, args, network.requires_grad_(False), games.global_step), games
