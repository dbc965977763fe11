"""Simulated systems of several kinds, drawn at random, each with a question and its true answer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, softmax

import mcesid

TRUTH_EPISODES = 300_000
Row = dict[str, Any]


class System(Protocol):
    def logs(self, rng: np.random.Generator) -> tuple[mcesid.Logs, bool]:
        """And whether they show the event that decides the answer."""

    def question(self) -> dict[str, Any]:
        """The keywords of `what_if`."""

    def truth(self) -> tuple[float, float]:
        """The value, and its difference from the baseline's."""


def log_uniform(rng: np.random.Generator, least: float, most: float) -> float:
    return math.exp(rng.uniform(math.log(least), math.log(most)))


def drawn_columns(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    uniforms = rng.random((len(probabilities), 1))
    return (probabilities.cumsum(axis=1)[:, :-1] <= uniforms).sum(axis=1)


@dataclass(frozen=True)
class Chain:
    """A Markov decision process in which each state and action has a few successors."""

    successors: np.ndarray  # [S, A, K]
    probabilities: np.ndarray  # [S, A, K]
    starts: np.ndarray  # [S]
    practice: np.ndarray  # [S, A]
    target: np.ndarray  # [S, A]
    rewards: np.ndarray  # [S]
    reward_noise: float | None  # None if the reward is stated
    episodes: int
    steps: int

    @classmethod
    def draw(cls, rng: np.random.Generator, states: int, steps_a_pair: float) -> "Chain":
        actions, width = int(rng.integers(2, 4)), int(rng.integers(2, min(states, 8)))
        popularity = rng.dirichlet(np.full(states, log_uniform(rng, 0.5, 5)))
        # An action changes only some of a state's successors, as in most real systems.
        successors = rng.choice(states, (states, actions, width), p=popularity)
        successors[..., : width // 2] = successors[:, :1, : width // 2]
        preferences = rng.normal(0, 0.7, (states, actions))
        steps = int(rng.integers(8, 40))
        target = np.tile(softmax(rng.normal(0, 1.5, actions)), (states, 1))
        return cls(
            successors=successors,
            probabilities=rng.dirichlet(np.full(width, 2.0), (states, actions)),
            starts=popularity,
            practice=softmax(preferences, axis=1),
            target=target,
            rewards=1.0 * (np.arange(states) % 3 == 0),
            reward_noise=rng.uniform(0.2, 2) if rng.random() < 0.4 else None,
            episodes=max(round(steps_a_pair * states * actions / steps), 30),
            steps=steps,
        )

    def with_greedy_target(self) -> "Chain":
        """It seeks the states that pay, which a model's smoothing draws toward the others."""
        values = self.rewards
        for _ in range(self.steps):
            futures = (self.probabilities * values[self.successors]).sum(axis=-1)
            values = self.rewards + futures.max(axis=1)
        return replace(self, target=np.eye(futures.shape[1])[futures.argmax(axis=1)])

    def logs(self, rng: np.random.Generator) -> tuple[mcesid.Logs, bool]:
        state = rng.choice(len(self.starts), self.episodes, p=self.starts)
        frames = []
        for step in range(self.steps):
            action = drawn_columns(self.practice[state], rng)
            places = drawn_columns(self.probabilities[state, action], rng)
            reached = self.successors[state, action, places]
            reward = rng.normal(self.rewards[state], self.reward_noise or 0)
            row = {"unit": range(self.episodes), "step": step, "state": state, "action": action}
            frames.append(pd.DataFrame(row | {"reached": reached, "reward": reward}))
            state = reached
        logs = mcesid.Logs.from_frame(
            pd.concat(frames),
            episode="unit",
            step="step",
            observation="state",
            action="action",
            next_observation="reached",
            reward=None if self.reward_noise is None else "reward",
            categorical="state",
        )
        return logs, True

    def question(self) -> dict[str, Any]:
        stated = {"reward": lambda state: self.rewards[state]} if self.reward_noise is None else {}
        asked = {"policy": lambda state: self.target[state], "baseline": "logged"}
        return asked | stated | {"horizon": self.steps}

    def _value(self, policy: np.ndarray) -> float:
        size = len(self.starts)
        sources = np.arange(size).repeat(self.successors[0].size)
        flows = (policy[..., None] * self.probabilities).ravel()
        matrix = sparse.csr_array((flows, (self.successors.ravel(), sources)), (size, size))
        mass, total = self.starts, 0.0
        for _ in range(self.steps):
            total += mass @ self.rewards
            mass = matrix @ mass
        return total

    def truth(self) -> tuple[float, float]:
        value = self._value(self.target)
        return value, value - self._value(self.practice)


@dataclass(frozen=True)
class Cohort:
    """People with a condition, a treatment and an age. Effects are on logits, or on a reading.

    The outcome is a death, the steps that are spent ill, or a score at the end.
    """

    people: int
    steps: int
    outcome: str
    has_age: bool
    treating: dict[str, float]
    moving: dict[str, float]
    harming: dict[str, float]
    leaving: dict[str, float] | None
    policy: Callable[[Row], Any]
    baseline: int | str
    levels: int | None  # of the condition, or None for a real-valued reading
    skew: float = 0.0  # of a reading's noise

    @classmethod
    def draw(cls, rng: np.random.Generator, outcome: str | None = None) -> "Cohort":
        has_age = bool(rng.random() < 0.5)
        steps = int(rng.integers(5, 16))

        def effects(**deviations: float) -> dict[str, float]:
            drawn = {name: rng.normal(0, deviation) for name, deviation in deviations.items()}
            return drawn | ({} if has_age else {"age": 0.0})

        policies = (lambda row: 1, lambda row: 1 * (row["condition"] >= 1))
        death_logit = math.log(rng.uniform(0.1, 0.5) / steps)
        return cls(
            people=round(log_uniform(rng, 400, 4000)),
            steps=steps,
            outcome=outcome or str(rng.choice(["death", "illness", "score"])),
            has_age=has_age,
            treating=effects(one=0.5, condition=0.8, age=0.6),
            moving=effects(one=0.3, action=0.5, age=0.2, both=0.2)
            | {"condition": rng.uniform(0.5, 1.5)},
            harming=effects(condition=0.5, action=0.4, age=0.3) | {"one": death_logit},
            leaving=None,
            policy=policies[rng.integers(2)],
            baseline=0 if rng.random() < 0.6 else "logged",
            levels=int(rng.integers(2, 6)),
        )

    @staticmethod
    def _sum(effects: dict[str, float], now: Row) -> np.ndarray:
        return np.asarray(sum(effect * now[name] for name, effect in effects.items()))

    def _next_condition(self, now: Row, rng: np.random.Generator) -> np.ndarray:
        push = self._sum(self.moving, now)
        if self.levels is not None:
            return (rng.random((self.levels - 1, len(push))) < expit(push)).sum(axis=0)
        noise = rng.normal(size=len(push))
        noise += self.skew * (noise**2 - 1)
        return (1 + 0.5 * push + 0.6 * noise).round(3)

    def _steps(self, people: int, policy: Any, rng: np.random.Generator) -> list[Row]:
        """Everyone at every step, dead or alive, so that policies share their random numbers."""
        age, zeros = rng.normal(size=people).round(2), np.zeros(people)
        now = {"one": zeros + 1, "age": age, "action": zeros, "condition": zeros, "both": zeros}
        now |= dict.fromkeys(["previous", "doses", "time", "before", "curve"], zeros)
        condition, steps = self._next_condition(now, rng), []
        for step in range(self.steps):
            scaled = condition - 1 if self.levels is None else 2 * condition / (self.levels - 1) - 1
            now |= {"before": now["condition"], "condition": scaled, "curve": np.tanh(2 * scaled)}
            now |= {"previous": now["action"], "time": zeros + step / self.steps}
            action = 1 * (rng.random(people) < expit(self._sum(self.treating, now)))
            if policy != "logged":
                action = zeros + (policy({"condition": condition}) if callable(policy) else policy)
            now |= {"action": action, "both": action * scaled}
            harm = self._sum(self.harming, now)
            steps.append(
                {
                    "condition": condition,
                    "action": action,
                    "age": age,
                    "dies": (rng.random(people) < expit(harm)) & (self.outcome == "death"),
                    "score": rng.normal(harm),
                    "leaves": rng.random(people)
                    < expit(self._sum(self.leaving or {"one": -99}, now)),
                }
            )
            condition = self._next_condition(now, rng)
            now["doses"] = now["doses"] + action / self.steps
        return steps

    def logs(self, rng: np.random.Generator) -> tuple[mcesid.Logs, bool]:
        is_present, frames = np.ones(self.people, dtype=bool), []
        for step, row in enumerate(self._steps(self.people, "logged", rng)):
            frame = pd.DataFrame(row | {"person": range(self.people), "step": step})
            if step < self.steps - 1:
                frame["score"] = np.nan
            frames.append(frame[is_present])
            is_present = is_present & ~row["dies"] & ~row["leaves"]
        table = pd.concat(frames).assign(deaths=lambda rows: 1 * rows.dies)
        roles: dict[str, Any] = {"covariates": "age"} if self.has_age else {}
        if self.outcome == "death":
            roles |= {"terminated": "dies", "ending": "action", "reward": "deaths"}
        if self.outcome == "score":
            roles |= {"reward": "score"}
        logs = mcesid.Logs.from_frame(
            table, episode="person", step="step", observation="condition", action="action", **roles
        )
        return logs, self.outcome != "death" or bool(table.dies.any())

    def question(self) -> dict[str, Any]:
        stated = {"reward": lambda row: row["condition"] >= 1} if self.outcome == "illness" else {}
        return {"policy": self.policy, "baseline": self.baseline, "horizon": self.steps} | stated

    def _value(self, policy: Any) -> float:
        steps = self._steps(TRUTH_EPISODES, policy, np.random.default_rng(0))
        if self.outcome == "death":
            return float(np.any([row["dies"] for row in steps], axis=0).mean())
        if self.outcome == "score":
            return float(steps[-1]["score"].mean())
        return float(sum((row["condition"] >= 1).mean() for row in steps))

    def truth(self) -> tuple[float, float]:
        value = self._value(self.policy)
        return value, value - self._value(self.baseline)


def large_and_sparse(rng: np.random.Generator) -> Chain:
    return Chain.draw(rng, round(log_uniform(rng, 300, 3000)), log_uniform(rng, 1.5, 10))


def with_memory(rng: np.random.Generator) -> Cohort:
    """A delay, a total dose, the time or the condition before acts on the outcome."""
    cohort = Cohort.draw(rng)
    effect = {str(rng.choice(["previous", "doses", "time", "before"])): rng.normal(0, 0.8)}
    cohort = replace(cohort, treating=cohort.treating | {"previous": rng.uniform(0, 2)})
    if cohort.outcome == "illness":
        return replace(cohort, moving=cohort.moving | effect)
    return replace(cohort, harming=cohort.harming | effect)


def with_drop_out(rng: np.random.Generator) -> Cohort:
    cohort = Cohort.draw(rng)
    leaving = {"one": math.log(rng.uniform(0.2, 0.8) / cohort.steps), "condition": rng.normal(0, 1)}
    return replace(cohort, leaving=leaving | {"action": rng.normal(0, 0.5)})


def with_readings(rng: np.random.Generator) -> Cohort:
    cohort = Cohort.draw(rng)
    moving = cohort.moving | {"curve": rng.normal(0, 0.3)}
    return replace(cohort, levels=None, moving=moving, skew=rng.uniform(0, 0.3))


def with_rare_deaths(rng: np.random.Generator) -> Cohort:
    cohort = Cohort.draw(rng, "death")
    hazard = log_uniform(rng, 1, 30) / (cohort.people * cohort.steps)
    return replace(cohort, harming=cohort.harming | {"one": math.log(hazard)})


KINDS: dict[str, Callable[[np.random.Generator], System]] = {
    "small": lambda rng: Chain.draw(rng, int(rng.integers(4, 40)), log_uniform(rng, 15, 400)),
    "large and sparse": large_and_sparse,
    "confounded": Cohort.draw,
    "memory": with_memory,
    "drop-out": with_drop_out,
    "real values": with_readings,
    "rare events": with_rare_deaths,
    "sparse, best policy": lambda rng: large_and_sparse(rng).with_greedy_target(),
}
