"""Write reviews.csv: made-up reviews whose verdict is that of the clause after "but", so that word order matters."""

import csv
import random
from pathlib import Path

THINGS = ["the room", "the food", "the staff", "the view", "our table", "the coffee", "the pool", "breakfast"]
VERBS = ["was", "seemed", "looked", "turned out"]
ADVERBS = ["", "", "very ", "quite ", "really ", "rather "]
ADJECTIVES = {
    True: ["good", "lovely", "clean", "excellent", "pleasant", "wonderful"],
    False: ["bad", "dirty", "awful", "noisy", "dull", "disappointing"],
}
draw = random.Random(0)


def clause(*, is_praise: bool) -> str:
    is_negated = draw.random() < 0.3
    adjective = draw.choice(ADJECTIVES[is_praise != is_negated])
    return f"{draw.choice(THINGS)} {draw.choice(VERBS)} {'not ' * is_negated}{draw.choice(ADVERBS)}{adjective}"


with Path(__file__).with_name("reviews.csv").open("w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["review", "verdict"])
    for _ in range(1500):
        is_good = draw.random() < 0.5
        start = f"{clause(is_praise=not is_good)}, but " if draw.random() < 0.7 else ""
        writer.writerow([f"{start}{clause(is_praise=is_good)}.".capitalize(), "good" if is_good else "bad"])
