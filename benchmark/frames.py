"""Draw one step of play: the board, the score, and each action's probability, value and advantage."""

import functools
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

CELL, BARS_LEFT, BAR_LENGTH = 24, 312, 130
ACTION_NAMES = {"n": "stay", "l": "left", "u": "up", "r": "right", "d": "down", "f": "fire"}
PAPER, BOARD, INK, GREY, BLUE, RISE, FALL, FIRST_CHANNEL = range(8)
COLOURS = "#ffffff #14141e #222222 #b4b4b4 #0072b2 #00875f #d55e00"
CHANNEL_COLOURS = "#56b4e9 #e8553f #6a6a80 #f0e442 #ffffff #cc79a7 #e69f00 #009e73 #a0e6a0 #9b8cff"
PALETTE = [part for colour in f"{COLOURS} {CHANNEL_COLOURS}".split() for part in ImageColor.getrgb(colour)]


class Moment(NamedTuple):
    board: np.ndarray  # [10, 10, C]
    action_names: list[str]  # minatar's letters
    policies: list[list[float]]  # pi and pi' for RS; otherwise the one policy
    q: list[float]  # empty for an agent without action values
    action: int
    score: float
    step: int


@functools.cache
def font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", 13)


def draw(moment: Moment) -> Image.Image:
    frame = Image.new("P", (640 if moment.q else 520, 10 * CELL + 38), PAPER)
    frame.putpalette(PALETTE)
    pen = ImageDraw.Draw(frame)
    write = functools.partial(pen.text, font=font(), anchor="lm")
    write((8, 15), f"score {moment.score:g}", INK)
    write((8 + 10 * CELL, 15), f"step {moment.step}", INK, anchor="rm")
    pen.rectangle([8, 30, 7 + 10 * CELL, 29 + 10 * CELL], BOARD)
    for row, column, channel in np.argwhere(moment.board).tolist():
        x, y = 8 + column * CELL, 30 + row * CELL
        pen.rectangle([x + 1, y + 1, x + CELL - 2, y + CELL - 2], FIRST_CHANNEL + channel)

    is_rs = len(moment.policies) == 2
    legend = [("π", GREY), ("π′ (improved)", BLUE)] if is_rs else [("π", BLUE)]
    for i, (label, colour) in enumerate(legend):
        pen.rectangle([BARS_LEFT + 40 * i, 10, BARS_LEFT + 40 * i + 10, 20], colour)
        write((BARS_LEFT + 40 * i + 15, 15), label, INK)
    value = sum(p * q for p, q in zip(moment.policies[0], moment.q) if p)
    for x, title in [(572, "Q"), (632, "A")] if moment.q else []:
        write((x, 15), title, INK, anchor="rm")
    for action, name in enumerate(moment.action_names):
        y = 30 + 10 * CELL * (2 * action + 1) // (2 * len(moment.action_names))
        if action == moment.action:
            pen.rectangle([260, y - 11, BARS_LEFT - 6, y + 11], INK)
        write((264, y), ACTION_NAMES[name], PAPER if action == moment.action else INK)
        for i, (policy, (_, colour)) in enumerate(zip(moment.policies, legend)):
            top = y - 6 * len(legend) + 12 * i
            pen.rectangle([BARS_LEFT, top, BARS_LEFT + round(BAR_LENGTH * policy[action]), top + 10], colour)
        for q in moment.q[action : action + 1]:
            write((572, y), f"{q:.2f}", INK, anchor="rm")
            write((632, y), f"{q - value:+.3f}", RISE if q > value else FALL, anchor="rm")
        change = 100 * (moment.policies[-1][action] - moment.policies[0][action])
        if abs(change) >= 0.05:  # one step of improvement is a few pixels, so say it in figures too
            write(
                (514, y), f"{'▲' if change > 0 else '▼'} {abs(change):.1f}%", RISE if change > 0 else FALL, anchor="rm"
            )
    return frame
