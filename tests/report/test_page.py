"""The page, in headless Chromium."""

import os
import shutil

import numpy as np
import onnx
from playwright.sync_api import expect, sync_playwright

import tecc
from tecc.report import explain as explaining
from tecc.report.roofs import Roofs
from tests.support import tool

NAME = """</template></script></title><img src=x onerror="alert(1)">&amp; {{ 7 }}'\x1b[31m"""
SHOWN = NAME.replace("\x1b", r"\x1b")
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def model_of(layers):
    """Each layer has four nodes, and reads the input again from however far below."""
    nodes, last = [], NAME
    for n in range(layers):
        for operator, inputs in (("MatMul", ["w"]), ("Add", [NAME]), ("Relu", []), ("Neg", [])):
            value, name = f"{operator}{n}", NAME if (n, operator) == (1, "Relu") else None
            nodes.append(onnx.helper.make_node(operator, [last, *inputs], [value], name or value))
            last = value
    x, y = (onnx.helper.make_tensor_value_info(x, 1, [16, 32]) for x in (NAME, last))
    w = onnx.numpy_helper.from_array(np.eye(32, dtype="float32"), "w")
    graph = onnx.helper.make_graph(nodes, "deep", [x], [y], [w])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])


def test_the_page_of_a_thousand_nodes_with_awkward_names(tmp_path, monkeypatch):
    chromium = shutil.which(tool("chromium"))
    monkeypatch.setattr(explaining, "roofs_of", lambda *_: Roofs(1e11, {"memory": 1e10}))
    report = tecc.explain(tecc.compile_model(model_of(250)), {NAME: np.ones((16, 32), "float32")})
    report.save(tmp_path / "page.html")
    (tmp_path / "notebook.html").write_text(report._repr_html_(), encoding="utf-8")
    count = len(report.kernels)
    assert count > 50 and os.path.getsize(tmp_path / "page.html") < 3e6
    assert "\x1b" not in str(report)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page, events = browser.new_page(), []
        for event in ("pageerror", "console", "dialog", "request"):
            page.on(event, lambda what, event=event: events.append(event))
        page.goto((tmp_path / "page.html").as_uri())
        for shown in (".graph .kernel", ".kernels tbody tr", ".roofline circle"):
            expect(page.locator(shown)).to_have_count(count)

        page.get_by_role("searchbox").fill("<img")
        [row] = page.locator(".kernels tbody tr:visible").all()
        row.click()
        expect(page.locator(".graph .chosen")).to_be_in_viewport()
        expect(page.locator("article")).to_contain_text(f"node '{SHOWN}' (Relu)")

        page.locator(".graph .kernel").nth(40).click()
        expect(page.locator("article h2")).to_contain_text(f"#40 {report.kernels[40].name}")
        code = page.locator("article pre")
        for tab, text in (("Schedule", ".vectorize("), ("LLVM IR", "define internal")):
            page.get_by_role("button", name=tab).click()
            expect(code).to_contain_text(text)
            expect(code.locator("span").first).to_be_visible()
        page.get_by_role("button", name="Loop IR").click()
        page.get_by_role("button", name="vectorize_loops").click()
        expect(code.locator(".removed").first).to_contain_text("in vectorized(")
        expect(code.locator(".added").first).to_contain_text("lanes(")
        page.get_by_role("button", name="Host program").click()
        expect(code).to_contain_text("args[0]")
        assert page.locator("img").count() == 0
        assert events == ["request"]

        page.goto((tmp_path / "notebook.html").as_uri())
        frame = page.frame_locator("iframe")
        frame.locator(".tabs button", has_text="Assembly").click()
        expect(frame.locator("article pre")).to_contain_text("model_kernel")
        browser.close()
