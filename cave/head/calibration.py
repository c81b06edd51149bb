"""Turn logits into probabilities, and a recognition score into a label or none."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from cave.arrays import Bools, Floats

# Recognition judges a cell by its lead over all other owners, or over only the background,
# or by its cosine, which says more among classes so alike that every lead is small.
Score = Literal["lead", "background", "match"]


class Calibration(BaseModel):
    """A class's probability is proportional to (logit + floor) ** power.

    A logit grows with the share of the photo that the object fills. Comparing ratios, where a
    softmax compares differences, lets a small object be as certain as a large one.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    power: float = Field(gt=0)
    floor: float = Field(gt=0)
    threshold: float = Field(ge=0)  # the least recognition score that earns a label
    score: Score = "lead"
    least_area: int = Field(0, ge=0)  # in the photo's pixels; a smaller box gets no label
    # A model with a normal class decides at these rates, unless a request gives others.
    miss_rate: float | None = Field(None, gt=0, lt=1)
    false_alarm_rate: float | None = Field(None, gt=0, lt=0.5)

    def recognises(self, scores: Floats) -> Bools:
        return (scores > 0) & (scores >= self.threshold)

    def probabilities(self, logits: Floats) -> Floats:
        lifted = logits + self.floor
        odds = (lifted / lifted.max(axis=-1, keepdims=True)) ** self.power
        return odds / odds.sum(axis=-1, keepdims=True)


UNCALIBRATED = Calibration(power=1, floor=0.01, threshold=0)
BY_MATCH = UNCALIBRATED.model_copy(update={"score": "match"})
