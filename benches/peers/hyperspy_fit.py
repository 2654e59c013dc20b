"""A HyperSpy model at every spectrum, as a whole program: TOOL INPUT OUTPUT.

Both sides start each fit from the same estimate, since the peaks of neighbours are unrelated.
"""

import sys
from typing import Any

import numpy as np
from python_peers import Array, opened, save

WIDTH = 4.0


def model_of(spectra: Array) -> Any:
    import hyperspy.api as hs

    model = hs.signals.Signal1D(spectra).create_model()
    model.append(hs.model.components1D.Gaussian())
    return model


def estimates(spectra: Array) -> list[Any]:
    """The area, the centre and the width."""
    return [spectra.max(-1) * WIDTH * np.sqrt(2 * np.pi), spectra.argmax(-1), WIDTH]


def parameters(model: Any) -> list[Any]:
    return [model[0].A, model[0].centre, model[0].sigma]


def fit(spectrum: Array, model: Any) -> list[float]:
    model.signal.data[:] = spectrum
    for parameter, estimate in zip(parameters(model), estimates(spectrum), strict=True):
        parameter.value = float(estimate)
    model.fit()
    return [parameter.value for parameter in parameters(model)]


def by_shardwise(source: str, output: str) -> None:
    import shardwise as sw

    sw.map(fit, f"{source}::data", output, setup=lambda: {"model": model_of(np.zeros(128))})


def by_multifit(source: str, output: str) -> None:
    spectra = opened(source)[...]
    model = model_of(spectra)
    for parameter, estimate in zip(parameters(model), estimates(spectra), strict=True):
        parameter.map["values"], parameter.map["is_set"] = estimate, True
    model.multifit(show_progressbar=False)
    save(output, np.stack([parameter.map["values"] for parameter in parameters(model)], -1))


if __name__ == "__main__":
    tool, source, output = sys.argv[1:]
    globals()[f"by_{tool}"](source, output)
