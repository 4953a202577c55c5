"""Running the built programs as a user would."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "bazel-bin"
# The folder with bin/, lib/ and libexec/. The sanitized suite has another.
PRODUCT = Path(os.environ.get("DAGLANE_TEST_PRODUCT", BUILT))
DIGITS = ROOT / "examples/digits"
PROBE = f"{BUILT}/tests/support/libprobe.so:Probe"
SERVER = f"{BUILT}/tests/support/libprobe.so:Server"

# Far longer than anything should take, so that only a hang reaches it.
PATIENCE = 60


def run(*command, status=0, patience=PATIENCE, **options):
    done = subprocess.run(
        [str(part) for part in command],
        capture_output=True,
        text=True,
        timeout=patience,
        check=False,
        **options,
    )
    assert status in (done.returncode, None), done.stdout + done.stderr
    return done


def daglane(*args, **options):
    return run("daglane", *args, **options)


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def write_graph(folder, name="g", **fields):
    path = folder / f"{name}.json"
    path.write_text(json.dumps(fields, indent=1))
    return path


def one_call(folder, method, inputs=("x",), name="g", actor=None, **fields):
    """A graph of one Probe, whose method takes the inputs and gives the output y."""
    return write_graph(
        folder,
        name,
        actors=[{"name": "probe", "cpp": PROBE, **(actor or {})}],
        inputs=[{"name": each} for each in inputs],
        tasks=[{"name": "y", "actor": "probe", "method": method, "args": list(inputs)}],
        outputs=["y"],
        **fields,
    )


def eventually(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def processes_marked(mark):
    """The command line of each living process that inherited this DAGLANE_TEST_MARK, by PID."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if f"DAGLANE_TEST_MARK={mark}\0".encode() in (folder / "environ").read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_bytes().decode(errors="replace")
        except OSError:
            continue
    return found


def started(program=""):
    """The PIDs of this test's living processes that run a program whose path holds that text."""
    everything = processes_marked(os.environ["DAGLANE_TEST_MARK"])
    return [pid for pid, command in everything.items() if program in command.split("\0")[0]]


def activity(pids, name=""):
    """Changes whenever a thread of those processes runs, if its name starts with `name`."""
    threads = [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]
    named = [each for each in threads if not name or (each / "comm").read_text().startswith(name)]
    return [(thread / "schedstat").read_text() for thread in named]


def await_stillness(pids, name=""):
    def still_for_a_while():
        before = activity(pids, name)
        time.sleep(1)
        return activity(pids, name) == before

    eventually(still_for_a_while)


class Daemon:
    def __init__(self, folder, *flags, within=(), **options):
        address_file = folder / "address"
        address_file.unlink(missing_ok=True)
        self.process = subprocess.Popen(
            [*within, "daglaned", "--address-file", address_file, *flags], **options
        )
        eventually(lambda: address_file.exists() or self.process.poll() is not None)
        self.address = address_file.read_text().strip()
        self.socket = Path(self.address.removeprefix("unix:"))

    def __call__(self, *args, **options):
        return daglane(*args, "--address", self.address, **options)

    def listing(self):
        return json.loads(self("list", "--json").stdout)

    def grpcurl_command(self, method):
        return ["grpcurl", "-plaintext", "-d", "@", f"unix://{self.socket}", method]

    def rpc(self, method, *requests, status=0):
        """The responses, or if a failure is expected, what grpcurl said of it."""
        name = method if "/" in method else f"daglane.v1.Daglane/{method}"
        done = run(
            *self.grpcurl_command(name), input="".join(map(json.dumps, requests)), status=status
        )
        if status != 0:
            return done.stderr
        return json.loads("[" + done.stdout.replace("}\n{", "},{") + "]")

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE)
