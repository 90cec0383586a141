"""The order in which one problem's candidates are tried: the model's best first, then variations of the fastest."""

import heapq
from collections.abc import Mapping

from tilewright import Library, Problem, UnservedError

from .trials import Candidate, Trial

# Another value of a launch parameter is worth a trial only for a candidate this near the champion.
_PROMISING = 1.25
# The model often rates such values alike, and they must not crowd out other instances.
_VARIATION_HANDICAP = 1.05
_RETRY_BELOW = 0.95


class Search:
    """`earlier` holds the trials of former runs, which are not repeated. `standing` is the tuning file's choice."""

    def __init__(
        self,
        library: Library,
        problem: Problem,
        target: str,
        deterministic: bool,
        standing: Candidate | None,
        earlier: Mapping[Candidate, Trial],
    ) -> None:
        self.problem = problem
        self.champion: Trial | None = None
        #: The champion's speed over that of what would run without this search, once that is measured.
        self._gain: float | None = None
        self._library = library
        self._deterministic = deterministic
        self._earlier = earlier
        self._estimates: dict[Candidate, float] = {}
        self._queue: list[tuple[float, Candidate]] = []
        choices = library.choices(problem, target, deterministic=deterministic)
        self._first = (standing and self._add(standing, 0)) or Candidate.of(choices[0])
        self._push(self._first, choices[0].solution.estimate_us, 0)
        self._least_estimate = max(min(choice.solution.estimate_us for choice in choices), 1e-3)
        for choice in choices:
            self._push(Candidate.of(choice), choice.solution.estimate_us, 1)

    @property
    def finished(self) -> bool:
        return not self._queue

    @property
    def first_us(self) -> float | None:
        """The time without this search. It follows from comparisons side by side, since a machine's speed drifts."""
        return self._gain * self.champion.time_us if self._gain and self.champion and self.champion.time_us else None

    @property
    def promise(self) -> float:
        """The speed of the next candidate as a share of the best one's, by the model."""
        return self._least_estimate / max(self._queue[0][0], self._least_estimate) if self._queue else 0

    def next_candidates(self, count: int) -> list[Candidate]:
        found: list[Candidate] = []
        while self._queue and len(found) < count:
            _, candidate = heapq.heappop(self._queue)
            earlier = self._earlier.get(candidate)
            best_us = self.champion and self.champion.time_us
            # A faster one is tried again: the tuning file has lost it, or its run was killed before it could write.
            if earlier and (earlier.fault or (best_us and (earlier.time_us or 0) >= _RETRY_BELOW * best_us)):
                self._vary(earlier)
                continue
            found.append(candidate)
            if not self.champion and self._earlier:
                break  # what is worth repeating depends on this one's time
        return found

    def upcoming(self, count: int) -> list[Candidate]:
        return [candidate for _, candidate in heapq.nsmallest(count, self._queue) if candidate not in self._earlier]

    def put_back(self, candidates: list[Candidate]) -> None:
        for candidate in candidates:
            heapq.heappush(self._queue, (0, candidate))

    def learn(self, trials: list[Trial]) -> None:
        for trial in trials:
            if trial.wins:
                self.champion, self._gain = trial, self._gain and self._gain * trial.gain
            if trial.candidate == self._first and not trial.fault:
                self._gain = 1.0 if trial.wins else 1 / trial.gain
        for trial in trials:
            self._vary(trial)

    def _vary(self, trial: Trial) -> None:
        """Queues each change of one parameter, at this candidate's time scaled as the model sees the change."""
        best_us = self.champion and self.champion.time_us
        if not (trial.time_us and best_us) or trial.time_us > _PROMISING * best_us:
            return
        name, parameters = trial.candidate
        # Priorities stay in the model's units, in which the champion counts as the model's best.
        scale = _VARIATION_HANDICAP * trial.time_us / best_us * self._least_estimate / self._estimates[trial.candidate]
        for key, values in self._library.launch_parameters(name).items():
            for value in values:
                changed = tuple(sorted((dict(parameters) | {key: value}).items()))
                if not self._add(Candidate(name, changed), scale):
                    self._add(Candidate(name, ((key, value),)), scale)  # the others' defaults may follow the change

    def _add(self, candidate: Candidate, scale: float) -> Candidate | None:
        """The candidate with all its parameters, unless the rules refuse it."""
        if candidate in self._estimates:
            return candidate
        try:
            choice = self._library.choose(
                self.problem,
                instance=candidate.instance,
                parameters=dict(candidate.parameters),
                deterministic=self._deterministic,
            )
        except UnservedError:
            return None
        self._push(Candidate.of(choice), choice.solution.estimate_us, scale)
        return Candidate.of(choice)

    def _push(self, candidate: Candidate, estimate_us: float, scale: float) -> None:
        if candidate not in self._estimates:
            self._estimates[candidate] = max(estimate_us, 1e-3)
            heapq.heappush(self._queue, (estimate_us * scale, candidate))
