# Changes the OCI settings of a container, or of one more process in it.

# A file in /dev leaves no trace in an image that is being built.
"/dev/acp-runner-ca.pem" as $certificates

| def trust_the_proxy:
    (.env // []) as $own
    | ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO"]
      - ($own | map(split("=")[0]))
    | map(. + "=" + $certificates) + $own;

def mount_certificates:
  .mounts += [{
    destination: $certificates, source: "/run/acp-runner/ca.pem", type: "bind", options: ["bind"]
  }];

# The sidecar's own /sys is read-only, so the kernel refuses a privileged container a writable one.
def keep_sys_read_only:
  (.mounts[] | select(.type == "sysfs").options) |= . - ["rw"] + ["ro"];

def is_shared_and_writable:
  .type == "bind" and (.source | test("^/(var/lib/docker|run)/") | not) and (.options | index("ro") | not);

# `--user $(id -u):$(id -g)` is meant to reach the machine's files, which are root's here.
def stand_for_the_machines_user:
  if "\(.process.user.uid):\(.process.user.gid)" == $user and any(.mounts[]; is_shared_and_writable)
  then .process.user += { uid: 0, gid: 0 }
  else .
  end;

if has("process")
then .process.env = (.process | trust_the_proxy) | mount_certificates | keep_sys_read_only | stand_for_the_machines_user
else .env = trust_the_proxy
end
