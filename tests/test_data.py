"""`data` in each of its forms."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests import graphs
from trtflow import RecipeError
from trtflow.accuracy.cases import Sample, data_cases
from trtflow.accuracy.data import read_samples
from trtflow.recipe.sections.data import Data
from trtflow.signature import Signature, Tensor, admits, sizes_to_validate

PAIR = Signature((Tensor("x", ("batch", 3), "float32"), Tensor("ids", ("batch", "length"), "int32")))
X, IDS = graphs.normal(12, 3), np.arange(60).reshape(12, 5)


def read(path, signature=PAIR, **options):
    data = Data.model_validate({"path": str(path)} | options).model_dump()
    samples = list(read_samples(data, signature, path.parent))
    return {tensor.name: np.concatenate([s.arrays[tensor.name] for s in samples]) for tensor in signature.inputs}


@pytest.mark.parametrize("form", ["npz", "compressed", "file per input", "folder per input", "file per sample"])
def test_arrays_read_the_same_in_every_form(tmp_path, form):
    path = tmp_path / "samples.npz" if form in ("npz", "compressed") else tmp_path
    if path != tmp_path:
        (np.savez if form == "npz" else np.savez_compressed)(path, x=X.astype(">f8"), ids=IDS, labels=np.array(["a"]))
    for name, array in {"x": X, "ids": IDS}.items():
        if form == "file per input":
            np.save(path / name, np.asfortranarray(array))
        for index, row in enumerate(array) if form == "folder per input" else ():
            (path / name).mkdir(exist_ok=True)
            np.save(path / name / str(index), row)
    for index in range(12) if form == "file per sample" else ():
        np.savez(path / f"sample{index}", x=X[index], ids=IDS[index : index + 1])
        (path / f"._sample{index}.npz").write_text("what macOS leaves")

    found = read(path)
    np.testing.assert_equal(found, {"x": X, "ids": IDS})
    assert (found["x"].dtype, found["ids"].dtype) == ("float32", "int32")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "idz": IDS}, "no array for the input `ids`; did you mean `idz`"),
        ({"x": X, "ids": IDS[:5]}, "x has 12, ids has 5"),
        ({"x": X[:, :2], "ids": IDS}, r"sample 0 of `x` has shape \[2\]"),
        ({"x": X, "ids": IDS + 0.5}, "cannot hold"),
        ({"x": X, "ids": IDS + 2**40}, "cannot hold"),
        ({"x": X[:0], "ids": IDS[:0]}, "no samples"),
        ({"x": X, "ids": np.array([[1], [1, 2]], object)}, "plain numbers"),
    ],
)
def test_data_that_does_not_fit_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "samples.npz", **arrays)
    with pytest.raises(RecipeError, match=message):
        read(tmp_path / "samples.npz")


@pytest.mark.parametrize("stored", [(5, 6, 4), (5, 6, 1, 4)])
def test_the_batch_need_not_be_the_first_axis(tmp_path, stored):
    np.save(tmp_path / "x.npy", values := graphs.normal(*stored))
    signature = Signature((Tensor("x", ("steps", "batch", 4), "float32"),))
    samples = read_samples(Data.model_validate(str(tmp_path / "x.npy")).model_dump(), signature, tmp_path)
    (case,) = data_cases(samples, signature, [{"batch": (5, 5, 5), "steps": (6, 6, 6)}])
    np.testing.assert_array_equal(case.inputs["x"], values.reshape(5, 6, 4).swapaxes(0, 1))


def test_images_are_upright_resized_cropped_and_normalized(tmp_path):
    (tmp_path / "cats").mkdir()
    wide = Image.new("RGB", (120, 40), (0, 0, 255))
    wide.paste((255, 51, 0), (30, 0, 90, 40))
    wide.save(tmp_path / "cats/1.PNG")
    wide.convert("RGBA").save(tmp_path / "cats/2.png")
    wide.convert("P", palette=Image.Palette.ADAPTIVE).save(tmp_path / "cats/3.gif")
    (tmp_path / "labels.txt").write_text("")
    options = {"resize": "20", "crop": "16", "normalize": {"mean": ["0.5", "0", "0"], "std": "0.5"}}

    first = read(tmp_path, Signature((Tensor("x", ("batch", 3, 16, 16), "float32"),)), **options)["x"]
    np.testing.assert_allclose(first, np.broadcast_to(np.reshape([1, 0.4, 0], (3, 1, 1)), (3, 3, 16, 16)), atol=1e-6)

    turned = Image.Exif()
    turned[0x0112] = 6
    wide.save(tmp_path / "cats/1.PNG", exif=turned)
    last = read(tmp_path, Signature((Tensor("x", ("batch", 12, 12, 3), "uint8"),)), channels="bgr")["x"]
    assert (last[0, 0, 6].tolist(), last[0, 6, 0].tolist()) == ([255, 0, 0], [0, 51, 255])

    (tmp_path / "cats/4.jpg").write_text("<html>")
    with pytest.raises(RecipeError, match=r"4\.jpg is not a readable image"):
        read(tmp_path, Signature((Tensor("x", ("batch", 3, 8, 8), "float32"),)))


@settings(derandomize=True, deadline=None, database=None)
@given(
    lengths=st.lists(st.integers(2, 6), min_size=1, max_size=30),
    batches=st.lists(st.lists(st.integers(1, 9), min_size=3, max_size=3).map(sorted), min_size=1, max_size=2),
)
def test_every_sample_runs_whole_and_every_size_is_covered(lengths, batches):
    profiles = [{"batch": bounds, "length": (2, 4, 6)} for bounds in batches]
    samples = [
        Sample(at, {"length": n}, {"x": np.full((1, 3), at, "f"), "ids": np.arange(n, dtype="i")[None]})
        for at, n in enumerate(lengths)
    ]
    cases = list(data_cases(samples, PAIR, profiles))

    for case in cases:
        assert all(admits(profiles[index], case.sizes) for index in case.profiles)
        assert case.inputs["ids"].shape == (case.sizes["batch"], case.sizes["length"])
        assert case.inputs["x"][:, 0].tolist() == case.origins
    assert {(at, case.sizes["length"]) for case in cases for at in case.origins} >= set(enumerate(lengths))
    for index, profile in enumerate(profiles):
        assert all(any(c.sizes == sizes and index in c.profiles for c in cases) for sizes in sizes_to_validate(profile))


def test_an_endless_generator_is_streamed_and_its_errors_are_the_users(project):
    graphs.add_classifier(project)
    project.write(
        "samples.py",
        """
        import numpy as np
        def endless():
            while True:
                yield {"x": np.random.rand(3, 32)}
        def broken():
            yield {"x": 1 / 0}
    """,
    )
    run = project.check("--set", "data=samples.py:endless", "--set", "validate.samples=50").expect(0, "it holds more")
    assert run.result["evidence"] == {
        "inputs": "data",
        "samples": 50,
        "held_out": False,
        "more_in_data": True,
        "is_constant": False,
    }

    run = project.check("--set", "data=samples.py:broken").expect(2, "ZeroDivisionError", "line 6, in broken")
    assert "trtflow/accuracy" not in run.stderr


def test_outputs_that_never_change_are_called_poor_evidence(project):
    graph = "g (float[2, 4] x) => (float[2, 4] y) { faded = Mul(x, gain) y = Softmax(faded) }"
    project.recipe("model: {path: model.onnx}")
    for gain in (1e-12, 1):
        graphs.save(project / "model.onnx", graph, gain=np.float32(gain))
        assert ("PROVES LITTLE" in project.check().expect(0).stderr) == (gain < 1)


def test_reading_data_imports_no_onnx():
    code = "import sys, trtflow.accuracy.data; print('onnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
