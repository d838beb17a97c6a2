//! The same through the real Gemini's own shell, for a person who is not root.

use serde_json::json;

use super::ports::{greeting_at, server};
use crate::support::{
    Host, RealAgent, Run, Step, assert_holds, fixture, free_port, model, read, serve_text,
    wait_until, write_files,
};
use crate::tui::start_tui;

/// Runs the README's command on a new folder with these files, and returns what the commands
/// printed.
fn run_in_project(files: &[(&str, &str)], flags: &[&str], commands: &[&str]) -> String {
    let mut host = Host::new();
    let model = model();
    let gemini = RealAgent::GEMINI;
    host.become_ordinary_user();
    gemini.install(&host, &model, &json!({}));
    host.cut_off_vendor(gemini.id);
    host.project = host.folder("stranger");
    write_files(&host.project, files);
    model.script(
        "make the tests pass",
        commands
            .iter()
            .map(|command| gemini.shell(command))
            .collect(),
    );
    let run = [
        "run",
        "gemini",
        "make the tests pass",
        "--mode",
        "unrestricted",
        "--allow",
        "@packages",
    ];
    host.runner(run).args(flags).run().ok();
    model.results("make the tests pass").unwrap().join("\n")
}

#[test]
#[ignore = "heavy: installs packages with apt and from conda-forge"]
fn c_links_with_debians_libraries_and_with_a_named_one_and_sees_no_sets_own() {
    let lists = "cmake_minimum_required(VERSION 3.10)\nproject(a C)\nfind_package(BZip2)\n\
        message(\"bzip2 is found: ${BZIP2_FOUND}.\")";
    let source = "#include <libpq-fe.h>\n#include <stdio.h>\n#include <yaml.h>\n\
        int main() { printf(\"linked %d\", PQlibVersion() && yaml_get_version_string()); }";
    let load = "import ctypes, ctypes.util\n\
        library = ctypes.CDLL(ctypes.util.find_library('yaml'))\n\
        print('loaded', hasattr(library, 'yaml_get_version_string'))";
    let printed = run_in_project(
        &[
            ("CMakeLists.txt", lists),
            ("a.c", source),
            ("load.py", load),
        ],
        &["--tool", "yaml"],
        &[
            "cc --version; cmake -B build",
            "sudo apt-get install -y libpq-dev >/dev/null \
            && cc a.c $(pkg-config --cflags --libs libpq) -lyaml && ./a.out",
            "python3 load.py",
        ],
    );
    assert_holds(
        printed,
        &[
            "cc (Debian",
            "bzip2 is found: FALSE.",
            "linked 1",
            "loaded True",
        ],
    );
}

#[test]
#[ignore = "heavy: installs Chromium"]
fn playwright_and_puppeteer_drive_debians_chromium() {
    let manifest =
        json!({ "devDependencies": { "@playwright/test": "1.56.1", "puppeteer": "24.26.1" } });
    let test = "require('@playwright/test').test('a', async ({ page }) => {
        await page.setContent('<button onclick=\"this.remove()\">Go</button>')
        await page.click('text=Go') })";
    let script = "require('puppeteer').launch().then(async browser => {
        const server = require('http').createServer((_, response) => response.end('6 * 7')).listen()
        const page = await browser.newPage()
        await page.goto(`http://localhost:${server.address().port}`, { waitUntil: 'networkidle2' })
        console.log('puppeteer says', await page.evaluate('eval(document.body.innerText)'))
        await page.close()
        const closed = new Promise(resolve => server.close(() => resolve('closed')))
        const stuck = require('timers/promises').setTimeout(20_000, 'stuck', { ref: false })
        console.log('its server is', await Promise.race([closed, stuck]))
        await browser.close() })";
    let printed = run_in_project(
        &[
            ("package.json", &manifest.to_string()),
            ("a.spec.js", test),
            ("script.js", script),
        ],
        &[],
        &[
            "npm install && npx playwright install chromium && npx playwright test",
            "node script.js",
        ],
    );
    assert_holds(
        printed,
        &["1 passed", "puppeteer says 42", "its server is closed"],
    );
}

#[test]
#[ignore = "heavy: installs Docker"]
fn testcontainers_starts_a_container_and_reaches_its_port() {
    let manifest = json!({ "dependencies": { "testcontainers": "11.7.1" } });
    let script = "(async () => {
        const image = new (require('testcontainers').GenericContainer)('small')
        const started = await image.withCommand(['serve']).withEnvironment({ SAY: 'from-inside' })
            .withExposedPorts(80).start()
        const address = `http://${started.getHost()}:${started.getMappedPort(80)}`
        console.log('heard', await (await fetch(address)).text())
        await started.stop() })()";
    let python_script = "from urllib.request import urlopen\n\
        from testcontainers.core.container import DockerContainer\n\
        from testcontainers.core.wait_strategies import PortWaitStrategy\n\
        container = DockerContainer('small', command='serve', env={'SAY': 'from-python'})\n\
        container.with_exposed_ports(80).waiting_for(PortWaitStrategy(80)).start()\n\
        address = f'http://{container.get_container_host_ip()}:{container.get_exposed_port(80)}'\n\
        print('heard', urlopen(address).read().decode())\n\
        container.stop()";
    let image = read(fixture("small-image.sh"));
    let printed = run_in_project(
        &[
            ("package.json", &manifest.to_string()),
            ("test.js", script),
            ("requirements.txt", "testcontainers==4.15.0"),
            ("test.py", python_script),
            ("image.sh", &image),
        ],
        &["--docker"],
        // Its reaper is an image of a registry's, which no test may call.
        &[
            "sh image.sh && npm install && TESTCONTAINERS_RYUK_DISABLED=true node test.js",
            "python3 -m venv .venv && .venv/bin/pip install --quiet -r requirements.txt \
            && TESTCONTAINERS_RYUK_DISABLED=true .venv/bin/python test.py",
        ],
    );
    assert_holds(printed, &["heard from-inside", "heard from-python"]);
}

#[test]
#[ignore = "heavy: installs Rust and several package managers"]
fn what_a_project_declares_is_there_and_no_cache_lands_in_it() {
    let manifest =
        json!({ "packageManager": "pnpm@10.13.1", "dependencies": { "is-number": "7.0.0" } });
    let rust = "[toolchain]\nchannel = '1.90'\n\
        targets = ['wasm32-unknown-unknown', 'no-such-target']\ncomponents = ['rust-src']";
    let printed = run_in_project(
        &[
            ("package.json", &manifest.to_string()),
            (
                "mise.toml",
                "[tools]\njust = 'latest'\n'aqua:koalaman/shellcheck' = '0.10'",
            ),
            ("rust/rust-toolchain.toml", rust),
            ("rust/a.rs", "fn main() {}"),
        ],
        &[],
        &[
            "just --version; shellcheck --version",
            "cd rust && rustc --target wasm32-unknown-unknown a.rs && file a.wasm \
            && ls $(rustc --print sysroot)/lib/rustlib/src/rust",
            // A mirror of the registry may have no signatures.
            "corepack enable && COREPACK_INTEGRITY_KEYS=0 pnpm install \
            && echo stores: $(ls -d .pnpm-store ~/.cache/pnpm-store/*)",
            "npm install -g semver >/dev/null && semver 1.2.3-by-npm",
            "pnpm add -g json5 >/dev/null && echo '{by:\"pnpm\"}' | json5",
        ],
    );
    let expected = [
        "just 1.",
        "version: 0.10.",
        "WebAssembly",
        "library",
        "stores: /home/acp-runner/.cache/pnpm-store/v10",
        "1.2.3-by-npm",
        r#"by\":\"pnpm"#,
    ];
    assert_holds(printed, &expected);
}

#[test]
#[ignore = "heavy: runs Gemini's own interface"]
fn tui_asks_about_a_host_and_a_port() {
    let mut host = Host::new();
    let model = model();
    let gemini = RealAgent::GEMINI;
    host.run(&["parts", "build", "gemini"]).ok();
    host.behind_proxy("node", &[("files.test", serve_text("served"))]);
    host.project = host.folder("stranger");
    gemini.install(&host, &model, &json!({}));
    let port = free_port();
    let steps = [
        gemini.shell("curl -s https://files.test"),
        gemini.shell(&format!("setsid {}\nsleep 1", server(port))),
    ];
    model.script(
        "do the work",
        [&steps[..], &[Step::Say("all-is-done".into())]].concat(),
    );
    let terminal = start_tui(&host, gemini, &[], &["--yolo", "-i", "do the work"]);
    let answer = |question: &str, number: &str| {
        terminal.shows(question);
        // Keys count only once the person has had time to see the question.
        wait_until("the choice shows", || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            terminal.press(&[number]);
            terminal
                .shows_soon(&[&format!("for no: {number}")])
                .is_some()
        });
        terminal.press(&["Enter"]);
    };
    answer("let gemini reach files.test:443?", "4");
    answer(&format!("open port {port} of gemini's machine"), "1");
    terminal.shows("all-is-done");
    wait_until("the port is open", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    assert_eq!(greeting_at(port), "hello");
    assert_holds(&model.results("do the work").unwrap()[0], &["served"]);
    assert!(!terminal.screen().contains("Type a number"));
    assert_holds(host.run(&["answers"]).ok(), &["read:files.test:443"]);
}
