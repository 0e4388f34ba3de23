"""No files import each other in a circle. Imports inside functions count; those for typing do not."""

import pytest

grimp, nx = pytest.importorskip("grimp"), pytest.importorskip("networkx")


def circles(package):
    imports = grimp.build_graph(package, exclude_type_checking_imports=True, cache_dir=None)
    graph = nx.DiGraph(
        (module, imported)
        for module in imports.modules
        for imported in imports.find_modules_directly_imported_by(module)
    )
    tangles = (graph.subgraph(each) for each in nx.strongly_connected_components(graph) if len(each) > 1)
    return [
        " -> ".join(circle) for tangle in tangles for circle in sorted(nx.simple_cycles(tangle), key=len)[:9]
    ]


def test_the_sources_have_no_circle():
    assert not (found := circles("cse")), "\n".join(found)


def test_a_circle_through_a_function_is_found(tmp_path, monkeypatch):
    (package := tmp_path / "tangled").mkdir()
    (package / "__init__.py").touch()
    (package / "one.py").write_text("import tangled.other")
    (package / "other.py").write_text("def late():\n    import tangled.one")
    monkeypatch.syspath_prepend(tmp_path)
    assert len(circles("tangled")) == 1
