"""Log loss beside tuned counts, back-off, Kneser-Ney smoothing and logistic regression.

Simulated logs are scored exactly against their true system. --data is a folder with bus/bus.csv,
games/reviews.csv and icu_sepsis/dynamics.npz.
"""

import argparse
import math
import runpy
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np

import mcesid
from default_logs import games_logs, split_by_number
from mcesid.logs.logs import transitions_of
from mcesid.tabular.rivals import SmoothedCounts, logistic_regression
from peers.backoff import backoff_matrix, smoothed_matrix
from peers.kneser_ney import KneserNey
from systems import SEPSIS_STATES, SEPSIS_SURVIVAL, Queue, expected_loss, sepsis_truth
from tables import print_header, print_row
from timing import by_turns

SIZES = 1_000, 10_000, 100_000
METHODS = "mcesid", "Reweighted", "Counts", "Back-off", "Kneser-Ney", "Logistic"


@dataclass
class System:
    truth: mcesid.DiscreteModel
    logging_policy: np.ndarray
    target: np.ndarray
    horizon: int


def toward_the_best(truth, reward, policy) -> np.ndarray:
    """Half the time, the optimal action."""
    best = truth.to_quantecon(reward=reward, discount=0.99).solve().sigma
    return (policy + np.eye(policy.shape[1])[best]) / 2


@cache
def system_named(name: str, data: Path | None) -> System:
    if name == "Queue":
        queue = Queue(is_misspecified=True)
        return System(queue.truth, *queue.logging_and_target("large"), horizon=20)
    if name == "FrozenLake":
        example = runpy.run_path(str(Path(__file__).parents[1] / "examples/plan_frozen_lake.py"))
        truth, reward = example["true_system"](gymnasium.make("FrozenLake8x8-v1"))
        policy = np.full((64, 4), 0.25)
    else:
        dynamics = np.load(data / "icu_sepsis/dynamics.npz")
        truth = sepsis_truth(dynamics)
        reward = np.eye(SEPSIS_STATES)[SEPSIS_SURVIVAL]
        policy = dynamics["expert_policy"]
    return System(truth, policy, toward_the_best(truth, reward, policy), horizon=100)


def fitted_matrices(logs: mcesid.Logs, target, **options) -> dict[str, np.ndarray]:
    transitions = transitions_of(logs)
    options["threads"] = 1
    matrices = {
        "mcesid": mcesid.fit(logs, **options).transition_matrix(),
        "Counts": smoothed_matrix(transitions, SmoothedCounts(transitions).pseudo_count),
        "Back-off": backoff_matrix(transitions),
        "Kneser-Ney": KneserNey(transitions).matrix(),
        "Logistic": logistic_regression(logs, most_weights=10**8, **options).transition_matrix(),
    }
    if target is not None:
        matrices["Reweighted"] = mcesid.fit(logs, target=target, **options).transition_matrix()
    return matrices


def trial(name: str, data: Path | None, size: int, seed: int) -> np.ndarray:
    """[measure, method]: bits on and off policy."""
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    system = system_named(name, data)
    truth = system.truth
    options = {"horizon": system.horizon, "threads": 1}
    step_counter = np.ones(system.logging_policy.shape)
    mean_length = truth.what_if(system.logging_policy, reward=step_counter, **options).value
    episodes = round(size / mean_length)
    logs = truth.simulate(system.logging_policy, episodes=episodes, seed=seed, **options)
    matrices = fitted_matrices(logs, system.target, terminal=truth.terminal)
    nats = [
        [expected_loss(truth, matrices[method], policy, system.horizon) for method in METHODS]
        for policy in (system.logging_policy, system.target)
    ]
    return np.array(nats) / math.log(2)


def bus_logs(data: Path) -> tuple[mcesid.Logs, mcesid.Logs]:
    """For training and for testing."""
    logs = mcesid.read_logs(
        data / "bus/bus.csv", observation="state", action="replace", episode="bus"
    )
    return split_by_number(logs, divisor=4)


def bus_losses(data: Path) -> list[float]:
    train, test = bus_logs(data)
    held_out = transitions_of(test)
    losses = {}
    for method, matrix in fitted_matrices(train, target=None).items():
        probabilities = matrix[held_out.source, held_out.action, held_out.next]
        losses[method] = -np.log2(probabilities).mean()
    return [losses.get(method, np.nan) for method in METHODS]


def print_games(data: Path) -> None:
    train, test = games_logs(data)
    held_out = transitions_of(test)
    ours, peer = by_turns(
        partial(mcesid.fit, train), partial(KneserNey, transitions_of(train)), rounds=3
    )
    peer_bits = -np.log2(peer.result.probabilities(held_out.row, held_out.next)).mean()
    print("\n### Games, held out\n")
    print_header("Method", "Bits", "Seconds")
    print_row("mcesid", f"{ours.result.log_loss(test):.3f}", f"{ours.seconds:.2f}")
    print_row("Kneser-Ney", f"{peer_bits:.3f}", f"{peer.seconds:.2f}")


def cells_with_best_in_bold(losses) -> list[str]:
    best = f"{np.nanmin(losses):.3f}"
    texts = ["" if np.isnan(loss) else f"{loss:.3f}" for loss in losses]
    return [f"**{text}**" if text == best else text for text in texts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="without it, the real logs are left out")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    names = ["Queue", "FrozenLake"]
    if arguments.data:
        names.append("ICU-Sepsis")
    seeds = range(arguments.seeds)
    with ProcessPoolExecutor() as pool:
        pending = {
            (name, size): pool.map(partial(trial, name, arguments.data, size), seeds)
            for name in names
            for size in SIZES
        }
        mean_losses = {case: np.mean(list(trials), axis=0) for case, trials in pending.items()}
    for measure, title in enumerate(["on policy", "off policy"]):
        print(f"\n### Log loss {title}\n")
        print_header("System", "Transitions", *METHODS)
        if title == "on policy" and arguments.data:
            print_row("Bus, held out", "real", *cells_with_best_in_bold(bus_losses(arguments.data)))
        for (name, size), losses in mean_losses.items():
            print_row(name, f"{size:,}", *cells_with_best_in_bold(losses[measure]))
    if arguments.data:
        print_games(arguments.data)


if __name__ == "__main__":
    main()
