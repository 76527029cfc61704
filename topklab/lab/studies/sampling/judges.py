"""How a result of the sampling study is checked before it is timed."""

import torch
from torch import Tensor

from topklab.lab.bench.workloads import Result
from topklab.lab.check.judge import Judge
from topklab.lab.studies.sampling.cases import Case
from topklab.lab.studies.sampling.reference import MASS_TOLERANCE

_PEERS_MASS_TOLERANCE = 1e-3  # They state none, and search for top-p's boundary with approximate arithmetic.
# Over a batch, the drawn tokens lie halfway through the kept mass on average. The first term allows for the last kept
# token, which overshoots top-p. The second is five standard deviations of one uniform draw.
_MAX_BIAS, _MAX_DEVIATION = 0.05, 1.5
_LOGPROB_TOLERANCE = 1e-4  # absolute, against float64


class TokenJudge(Judge):
    """Holds (None, tokens) to the filters: every token must be allowed, and the batch must not be lopsided.

    That catches a sampler that skips work, but it is no test of the distribution. Without `whole_contract`, a token is
    allowed if any token of the same logit is, and top-p may count every tie at the k-th value, as most samplers do.
    """

    def __init__(self, x: Tensor, case: Case) -> None:
        rows, n = x.shape
        is_greedy = case.temperature <= 0
        top_k = torch.as_tensor(case.top_k, device=x.device).expand(rows).masked_fill(is_greedy, 1)
        super().__init__(x, max(int(top_k.max()), 1))
        self._top_k = top_k.where(top_k > 0, n)
        self._top_p = torch.as_tensor(case.top_p, device=x.device).expand(rows).masked_fill(is_greedy, 1)

        best = self.expected.values
        temperature = case.temperature.masked_fill(is_greedy, 1)[:, None]
        self._weights = x.double().sub_(best[:, :1]).div_(temperature).exp_()
        last_kept = (top_k - 1).clamp(min=0)[:, None]
        whole_mass = self._weights.sum(1)
        top_masses = self._weights.gather(1, self.expected.indices).cumsum(1)  # type: ignore[arg-type]
        self._mass = top_masses.gather(1, last_kept)[:, 0].where(top_k > 0, whole_mass)
        self._mass_with_ties = self._mass_of(x >= best.gather(1, last_kept)).where(top_k > 0, whole_mass)

    def fault(self, result: Result, sorted: bool, whole_contract: bool) -> str | None:
        x, (_, tokens) = self.rows, result
        if tokens.shape != x.shape[:1]:
            return f"tokens of shape {tuple(tokens.shape)}"
        if ((tokens < 0) | (tokens >= x.shape[1])).any():
            return "a token is out of range"

        tokens = tokens.long()[:, None]
        drawn = x.gather(1, tokens)
        is_ahead, is_tied = x > drawn, x == drawn
        if whole_contract:
            is_ahead |= is_tied & (torch.arange(x.shape[1], device=x.device) < tokens)
            own_weight, mass, tolerance = self._weights.gather(1, tokens)[:, 0], self._mass, MASS_TOLERANCE
        else:
            own_weight, mass, tolerance = self._mass_of(is_tied), self._mass_with_ties, _PEERS_MASS_TOLERANCE
        if (is_ahead.sum(1) >= self._top_k).any():
            return "a token that top-k drops"
        share_ahead = self._mass_of(is_ahead) / mass
        if (share_ahead >= self._top_p + tolerance).any():
            return "a token that top-p drops"
        mean_place = ((share_ahead + own_weight / mass / 2) / self._top_p).mean()
        if abs(mean_place - 0.5) > _MAX_BIAS + _MAX_DEVIATION / len(x) ** 0.5:
            return "the tokens are allowed, but not drawn in proportion"
        return None

    def _mass_of(self, mask: Tensor) -> Tensor:
        return self._weights.where(mask, 0).sum(1)


class LogprobsJudge(Judge):
    """Holds (values, indices) to the top k of a stable sort, and to a log-softmax in float64."""

    def __init__(self, x: Tensor, case: Case) -> None:
        super().__init__(x, case.workload.k)
        self._logprobs = (x.double() / case.temperature[:, None]).log_softmax(1)

    def fault(self, result: Result, sorted: bool, whole_contract: bool) -> str | None:
        values, indices = result
        if fault := super().fault((None, indices), sorted=True, whole_contract=whole_contract):
            return fault
        is_close = (values - self._logprobs.gather(1, indices)).abs() <= _LOGPROB_TOLERANCE
        return None if is_close.all() else "not the log-probabilities of its tokens"
