"""Writes plays.csv: simulated sessions on a music service with 3,000 songs.

After each song the service offers one from the same genre or from a neighbouring one. Listeners
save the songs of some genres far more often than others, but the logs do not hold the genres.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

GENRES, SONGS_A_GENRE = 30, 100
LONGEST_SESSION = 20
SONGS = np.char.add("song-", np.random.default_rng(0).permutation(3000).astype(str))
POPULARITY = 1 / np.arange(5, 5 + SONGS_A_GENRE)  # within a genre
SAVING_PROBABILITY = np.resize([0.4, 0.1, 0.05], GENRES)
LEAVING_PROBABILITY = 0.05

Rule = Callable[[np.ndarray, int], np.ndarray | str]  # of the song and its position


def listen(rng: np.random.Generator, sessions: int, rule: Rule | None = None) -> pd.DataFrame:
    """With no rule, three offers in ten are from a neighbouring genre."""
    genre = rng.integers(GENRES, size=sessions)
    is_listening = np.ones(sessions, bool)
    plays = []
    for position in range(LONGEST_SESSION):
        rank = rng.choice(SONGS_A_GENRE, sessions, p=POPULARITY / POPULARITY.sum())
        song = SONGS[genre * SONGS_A_GENRE + rank]
        usual_offer = rng.choice(["similar", "explore"], sessions, p=[0.7, 0.3])
        offer = usual_offer if rule is None else rule(song, position)
        leaves = rng.random(sessions) < LEAVING_PROBABILITY
        columns = {
            "session": range(sessions),
            "position": position,
            "song": song,
            "saved": (rng.random(sessions) < SAVING_PROBABILITY[genre]).astype(int),
            "offer": offer,
            "left": leaves.astype(int),
        }
        plays.append(pd.DataFrame(columns)[is_listening])
        is_listening &= ~leaves
        genre = (genre + (offer == "explore") * rng.choice([-1, 1], sessions)) % GENRES
    return pd.concat(plays).sort_values(["session", "position"])


def true_saves(rule: Rule | None, sessions: int = 50_000) -> float:
    """The mean for a session."""
    return listen(np.random.default_rng(1), sessions, rule).saved.sum() / sessions


if __name__ == "__main__":
    listen(np.random.default_rng(0), 8000).to_csv("plays.csv", index=False)
