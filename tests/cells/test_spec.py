import itertools
import json

import pytest
from hypothesis import given

from casmas_tf import CellSpec, UserError
from casmas_tf.cells.architecture import edge_count, edge_indices, to_architecture, to_spec
from casmas_tf.cells.choice import resolve_cell
from casmas_tf.cells.drawing import cell_figure
from tests.cells.numpy_cell import specs

PUBLISHED = [
    "tanh,0:tanh,1:tanh,1:relu,3:tanh,3:tanh,3:relu,4:relu,7:relu,8:relu,8:relu,8:relu",
    "tanh,0:relu,1:relu,2:tanh,3:relu,4:relu,1:identity,5:relu,1:relu,output=all",
]


@given(specs())
def test_text_and_json_round_trip(spec):
    assert CellSpec.parse(str(spec)) == spec
    assert CellSpec.from_json(spec.to_json()) == spec


@pytest.mark.parametrize("text", PUBLISHED)
def test_published_cells_are_written_back_as_read(text):
    assert str(CellSpec.parse(text)) == text


def test_case_and_spaces_do_not_matter():
    assert CellSpec.parse(" Tanh, 0 : ReLU , state = last") == CellSpec(
        ("tanh", "relu"), (0,), state="last"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "activation of node 0"),
        ("0:tanh", "activation of node 0"),
        ("tanh,0:rleu", "Did you mean relu"),
        ("tanh,1:relu", "parent of node 1 must be an earlier node"),
        ("tanh,-1:relu", "parent of node 1"),
        ("tanh,relu", "'relu' is neither a node nor an option"),
        ("tanh,0:relu,", "'' is neither"),
        ("tanh,0:relu,output=some", "leaves, all"),
        ("tanh,0:relu,colour=red", "output, state"),
        ("tanh,0:relu,output=all,output=leaves", "twice"),
        ("tanh,output=all", "needs two nodes"),
    ],
)
def test_a_bad_spec_names_its_fault_and_the_expected_form(text, cause):
    with pytest.raises(UserError, match=cause) as error:
        CellSpec.parse(text)
    assert "tanh,0:relu,0:identity" in str(error.value)


def test_the_constructor_checks_too():
    with pytest.raises(UserError, match="needs 1 parents"):
        CellSpec(("tanh", "relu"))


def test_a_cell_is_named_by_spec_file_or_reference_name(tmp_path):
    spec = CellSpec.parse("tanh,0:relu")
    spec.save(tmp_path / "cell.json")
    (tmp_path / "notepad.json").write_text(json.dumps({"cell": "gru"}), encoding="utf-16")
    assert CellSpec.load(tmp_path / "cell.json") == resolve_cell(f"{tmp_path}/cell.json") == spec
    assert resolve_cell(f"{tmp_path}/notepad.json") == "gru"
    with pytest.raises(UserError, match="Did you mean lstm"):
        resolve_cell("lsmt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"format": 2, "cell": "tanh"}', "format 2"), ("[1]", "Not a cell"), ("tanh", "Not a cell")],
)
def test_a_bad_cell_file_is_named(tmp_path, content, cause):
    (tmp_path / "cell.json").write_text(content)
    with pytest.raises(UserError, match=rf"cell\.json.*{cause}"):
        resolve_cell(str(tmp_path / "cell.json"))


@given(specs())
def test_the_tensor_holds_the_whole_cell(spec):
    back = to_spec(to_architecture(spec))
    for name in ("activations", "parents", "output_nodes", "state_nodes"):
        assert getattr(back, name) == getattr(spec, name)


def test_every_edge_has_its_own_index():
    indices = {}
    for parents in itertools.product(*map(range, range(1, 5))):
        spec = CellSpec(("tanh",) * 5, parents)
        indices.update(zip(spec.edges, edge_indices(to_architecture(spec)).numpy(), strict=True))
    assert sorted(indices.values()) == list(range(edge_count(5)))


@given(specs())
def test_a_picture_shows_every_node_in_its_own_place(spec):
    texts = cell_figure(spec).axes[0].texts
    assert len({text.get_position() for text in texts}) == spec.nodes + 3
    for node, activation in enumerate(spec.activations):
        assert any(text.get_text().startswith(f"{node}  {activation}") for text in texts)


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.svg", b"<?xml")])
def test_draw_writes_the_format_of_the_ending(tmp_path, name, start):
    CellSpec.parse(PUBLISHED[1]).draw(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
