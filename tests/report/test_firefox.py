"""The page in Firefox, driven by a script that is added to it."""

import json
import shutil
import subprocess
import threading

import pytest

from layertap.commands import demo

PREFERENCES = {
    "browser.dom.window.dump.enabled": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
}
WALK = """<script>
const seen = [];
const finish = (last) => dump(`\\nseen ${JSON.stringify([...seen, last])}\\n`);
addEventListener("error", (event) => finish(event.message));
addEventListener("unhandledrejection", (event) => finish(String(event.reason)));
async function until(title) {
  const heading = () => document.querySelector("#detail h2")?.textContent ?? "";
  while (!heading().includes(title)) await new Promise((go) => setTimeout(go, 20));
  seen.push(title);
}
addEventListener("load", async () => {
  await until("fault");
  for (const index of [1, 3]) {
    document.querySelector(`#layers a[href="#layer-${index}"]`).click();
    await until(`Layer ${index}`);
  }
  history.back();
  await until("Layer 1");
  const map = document.querySelector("canvas");
  const colours = new Set(map.getContext("2d").getImageData(0, 0, map.width, map.height).data);
  finish(colours.size > 20 && document.querySelectorAll(".node").length > 5);
});
</script>"""


def test_choosing_layers_going_back_and_drawing(tmp_path):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs firefox-esr on the path")
    page, profile = tmp_path / "page.html", tmp_path / "profile"
    page.write_text(demo.planted_run().to_html().replace("</body>", WALK + "</body>"), "utf-8")
    profile.mkdir()
    settings = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(settings))
    command = [program, "--headless", "--no-remote", "--offline", "--profile", profile, page.as_uri()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as browser:
        limit = threading.Timer(120, browser.terminate)
        limit.start()
        line = next((line for line in browser.stdout if line.startswith("seen ")), "seen []")
        limit.cancel()
        browser.terminate()
    assert json.loads(line.removeprefix("seen ")) == ["fault", "Layer 1", "Layer 3", "Layer 1", True]
