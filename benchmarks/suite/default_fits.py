"""The learners with default settings on the real `jobs`: the time, and the objective."""

from typing import Any, ClassVar

import numfeat

from . import jobs


class _DefaultFit:
    param_names: ClassVar = ["job"]
    timeout = 300
    number = 1
    by_name: ClassVar[dict[str, jobs.Job]]

    def create_learner(self, job: jobs.Job) -> Any:
        raise NotImplementedError

    def setup(self, name: str) -> None:
        job = self.by_name[name]
        self.X = job.data()
        self.model = self.create_learner(job).fit(self.X)

    def time_fit(self, _: str) -> None:
        self.model.fit(self.X)

    def track_objective(self, _: str) -> float:
        return float(self.model.objective_history_[-1])


class ReconstructionICA(_DefaultFit):
    by_name: ClassVar = {str(job): job for job in jobs.RICA}
    params: ClassVar = [list(by_name)]

    def create_learner(self, job: jobs.Job) -> Any:
        return numfeat.ReconstructionICA(job.q, reconstruction_weight=job.weight, random_state=0)


class SparseFiltering(_DefaultFit):
    by_name: ClassVar = {str(job): job for job in jobs.SPARSE_FILTERING}
    params: ClassVar = [list(by_name)]

    def create_learner(self, job: jobs.Job) -> Any:
        return numfeat.SparseFiltering(job.q, random_state=0)


class RawTable:
    """Columns in mixed units, which take the preconditioned path."""

    param_names: ClassVar = ["learner"]
    params: ClassVar = [["ReconstructionICA", "SparseFiltering"]]

    def setup(self, learner: str) -> None:
        from sklearn.datasets import load_breast_cancer

        self.X = load_breast_cancer().data
        self.model = getattr(numfeat, learner)(random_state=0).fit(self.X)

    def time_fit(self, _: str) -> None:
        self.model.fit(self.X)
