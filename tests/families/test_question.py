import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_cbca as cbca
from pyomo_cbca.families.question import question_model


def test_formulations_agree_on_an_instance_and_instances_differ():
    runs = [("logarithmic", 0), ("incremental", 0), ("logarithmic", 1)]
    models = [question_model(formulation, instance, segments=4, features=4) for formulation, instance in runs]
    first, second, other = (cbca.solve(model, gap=0).objective for model in models)
    assert first == pytest.approx(second)
    assert first != pytest.approx(other)
    question = models[0].question
    assert np.any([pyo.value(question.first[i] - question.second[i]) for i in range(4)])
