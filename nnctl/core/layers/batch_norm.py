from typing import Annotated, Literal

from pydantic import Field

from nnctl.core.arrays import Array, by_channel
from nnctl.core.graph import Graph
from nnctl.core.layers.base import Learning, Node
from nnctl.core.parameters import Tensor
from nnctl.core.planning.plan import Backward, Plan
from nnctl.file_settings import PretrainedWeights
from nnctl.settings import Positive


class BatchNorm(Learning):
    """scale · (x − mean) / √(variance + eps) + bias, for each unit or channel.

    Training takes the mean and variance of the whole batch; afterwards, or when frozen, their running averages.
    """

    type: Literal["batch_norm"] = "batch_norm"
    momentum: Annotated[float, Field(gt=0, le=1, description="Each batch's share in the running averages.")] = 0.1
    eps: Positive = 1e-5
    init: PretrainedWeights | None = None

    reads_maps = True
    specimen = (3, 2, 2), {}

    def own_tensors(self, node: Node) -> list[Tensor]:
        shape = node.output_shape[-1:]
        running = [Tensor("running_mean", shape, 0.0, "statistic"), Tensor("running_variance", shape, 1.0, "statistic")]
        return [Tensor("scale", shape, 1.0), Tensor("bias", shape), *running]

    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        scale, bias, mean, variance = (tensor.of(plan.values) for tensor in node.tensors[:4])
        count = x.size // (len(scale) * plan.rows) * plan.batch_rows  # values behind each statistic
        if measures := plan.training and node.tensors[0].trainable:
            running_mean, running_variance = mean, variance
            mean = plan.divide(plan.sum_over_workers(plan.sum_per_channel(x)), count)
        centred = plan.like(x)
        plan.subtract(by_channel(x), mean[:, None], out=by_channel(centred))
        if measures:
            variance = plan.divide(plan.sum_over_workers(plan.sum_per_channel(centred, centred)), count)
            if not plan.share.offset:  # one worker keeps the averages
                self._track(plan, running_mean, mean)
                self._track(plan, running_variance, plan.multiply(variance, count / max(count - 1, 1)))
        inverse = plan.reciprocal(plan.sqrt(plan.add(variance, self.eps)))
        gain = plan.multiply(scale, inverse)[:, None]
        y = plan.features(len(x)) if x.ndim == 2 else plan.like(x)
        plan.add(plan.multiply(by_channel(centred), gain, out=by_channel(y)), bias[:, None], out=by_channel(y))

        def backward(dy: Array) -> Array:
            d = by_channel(dy)
            if measures:
                # dx = gain · (dy − mean(dy) − x̂ · mean(dy · x̂)), with x̂ = centred · inverse
                both = plan.gradients[node.tensors[0].start : node.tensors[1].span.stop].reshape(2, -1)
                plan.multiply(plan.sum_per_channel(dy, centred), inverse, out=both[0])
                plan.sum_per_channel(dy, out=both[1])
                tilt, shift = plan.divide(plan.sum_over_workers(both), count)
                plan.multiply(by_channel(centred), plan.multiply(tilt, inverse)[:, None], out=by_channel(centred))
                plan.subtract(plan.subtract(d, by_channel(centred), out=d), shift[:, None], out=d)
            plan.multiply(d, gain, out=d)
            return dy

        return y, backward

    def _track(self, plan: Plan, average: Array, latest: Array) -> None:
        plan.add(average, plan.multiply(plan.subtract(latest, average), self.momentum), out=average)

    def export(self, graph: Graph, x: str, node: Node) -> str:
        return graph("BatchNormalization", x, *node.tensors[:4], epsilon=self.eps)
