"""lakeml's predictor of slow reads: three regressions of a read's rank, summed as one forest."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import FloatForest, add_forests
from lakeml.models.from_sklearn import from_sklearn


def _fit_forest(estimator: object, x: Floats, y: Floats) -> FloatForest:
    forest = from_sklearn(make_pipeline(estimator).fit(x, y), [x.dtype] * x.shape[1]).floating
    assert isinstance(forest, FloatForest)
    return forest


def _fit_ridge(x: Floats, y: Floats) -> FloatForest:
    """Fit a ridge regression on the logarithms, and express each term as a tree of 32 steps."""
    scaled = StandardScaler().fit_transform(np.log1p(x))
    ridge = Ridge(300).fit(scaled, y)
    terms = []
    for index, weight in enumerate(ridge.coef_):
        steps = _fit_forest(DecisionTreeRegressor(max_depth=5), x[:, [index]], scaled[:, index])
        terms.append((weight, replace(steps, input=np.full_like(steps.input, index))))
    return replace(add_forests(terms), base=np.array([ridge.intercept_]))


@dataclass(frozen=True)
class Blend:
    """The weights of the three regressions, and the depth of the boosted trees.

    Slow reads come in few bursts, so labels alone teach little. The target is the cube of a
    latency's rank, which every read informs, mixed with ``label_share`` of the label.
    """

    linear: float
    random_trees: float
    boosted: float
    depth: int
    label_share: float

    def fit(self, x: Floats, slow: Ints, latency: Ints, seed: int) -> FloatForest:
        """Fit the regressions whose weight is not 0, and return their weighted sum."""
        rank = rankdata(latency) / len(latency)
        y = (1 - self.label_share) * rank**3 + self.label_share * slow
        parts = [(self.linear, _fit_ridge(x, y))] if self.linear else []
        if self.random_trees:
            trees = ExtraTreesRegressor(
                50,
                max_depth=12,
                max_leaf_nodes=192,
                min_samples_leaf=20,
                max_features=0.3,
                random_state=seed,
            )
            logged = make_pipeline(FunctionTransformer(np.log1p), trees)
            parts.append((self.random_trees, _fit_forest(logged, x, y)))
        if self.boosted:
            boosting = HistGradientBoostingRegressor(
                learning_rate=0.05,
                max_iter=30 * self.depth,
                max_depth=self.depth,
                min_samples_leaf=int(np.clip(len(x) // 200, 5, 100)),
                max_features=0.2,
                early_stopping=False,
                random_state=seed,
            )
            parts.append((self.boosted, _fit_forest(boosting, x, y)))
        return add_forests(parts)


BLENDS = [
    Blend(linear=0.4, random_trees=0.3, boosted=0.3, depth=4, label_share=0.1),
    Blend(linear=0.5, random_trees=0.5, boosted=0, depth=0, label_share=0.1),
    Blend(linear=0.2, random_trees=0.3, boosted=0.5, depth=5, label_share=0.9),
    Blend(linear=0, random_trees=0, boosted=1, depth=7, label_share=0.5),
]
