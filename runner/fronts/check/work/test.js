// Passes if all was installed and fetched, and scripts can download from the given address.
const assert = require("node:assert");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");

const address = process.argv[2];
const python = (code) => execFileSync(".venv/bin/python", ["-c", code, address]).toString().trim();

assert.equal(require("check-greeting"), "hello");
assert.equal(python("import check_greeting; print(check_greeting.word)"), "hello");
assert.equal(fs.readFileSync("greeting.txt", "utf8"), "hello");
assert.equal(python("import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).status)"), "200");
fetch(address).then((reply) => {
  assert.equal(reply.status, 200);
  fs.writeFileSync("passed.txt", "");
});
