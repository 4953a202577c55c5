"""What the benchmark compares, and the targets.

A measurement is named "PROGRAM WORKLOAD", with " busy" after it to run beside a busy process.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    label: str
    ours: str
    peer: str = ""
    peer_label: str = ""
    # Ours divided by the peer's figure, or without a peer ours itself, must not exceed this.
    limit: float | None = None
    figure: str = "p50"
    unit: str = "µs"
    # The peer's, if one program measures both sides in turn.
    peer_figure: str = ""


RAY = "Ray"
TCP = "bare TCP echo"
STRINGS = "python strings", "python pickled_strings", "their pickle"

BATCHED_TRITONCLIENT = "tritonclient: 32 callers, batches of 16 in 4 ms, each request"
IDLE = "a server that does nothing"
DDP_STEP = "PyTorch: a step of DistributedDataParallel"

# The chart's titles, each with the label of its row and of that row's peer.
CHART = {
    "Graph: C++ echo": ("C++ echo", RAY),
    "Graph: Python echo": ("Python echo", RAY),
    "Graph: Python chain of 4": ("Python chain of 4", RAY),
    "Graph: Python echo of 1 MiB": ("Python echo of 1 MiB", RAY),
    "Call: Python echo": ("Python ordinary call", RAY),
    "Call: Python echo of 1 MiB": ("Python ordinary call that echoes 1 MiB", RAY),
    "Serving: each item of a stream": ("serving: each item of a stream", "Ray's generators"),
    "Serving: batched, from tritonclient": (BATCHED_TRITONCLIENT, "Triton"),
}

ROWS = [
    Row("C++ echo", "graphs echo", "ray echo", RAY, limit=1 / 100),
    Row("C++ echo", "graphs echo", "bare spin", "bare spinning loop", limit=4),
    Row("C++ echo", "graphs echo", "iceoryx echo", "iceoryx, spinning"),
    Row(
        "C++ echo, counters on and off in turn",
        "graphs counters",
        limit=5,
        figure="more",
        unit="% more",
    ),
    Row("C++ chain of 4", "graphs chain4", "ray chain4", RAY),
    Row("C++ chain of 4", "graphs chain4", "bare sleep4", "bare sleeping ring", limit=1),
    Row("C++ chain of 4", "graphs chain4", "bare yield4", "bare yielding ring"),
    Row("C++ chain of 4, 8 in flight", "graphs chain4_pipelined", "ray chain4_pipelined", RAY),
    Row("C++ echo of 1 MiB", "graphs echo_1mib", "ray echo_1mib", RAY),
    Row("C++ echo of 1 MiB", "graphs echo_1mib", "bare copy_1mib", "one copy"),
    Row(
        "hand-over of a borrowed 64 MiB",
        "graphs hand_over",
        "graphs echo",
        "our 8-byte echo",
        limit=2,
    ),
    Row(
        "echo through the Execute stream",
        "grpc_echo daemon",
        "grpc_echo bare",
        "bare gRPC echo",
        limit=1.5,
    ),
    Row("C++ echo of a published graph", "graphs published", "graphs echo", "owned"),
    Row(
        "C++ echo after 50 ms of silence",
        "graphs echo_after_silence",
        "ray echo_after_silence",
        RAY,
    ),
    Row(
        "C++ echo after 50 ms of silence",
        "graphs echo_after_silence",
        "bare sleep_after_silence",
        "bare sleeping loop",
    ),
    Row(
        "C++ loop at 1 kHz, spinning for 2 ms",
        "graphs control_loop_spinning",
        "graphs control_loop",
        "the default spin",
    ),
    Row("C++ echo beside a busy process", "graphs echo busy", "ray echo busy", RAY),
    Row(
        "C++ echo beside a busy process, mean",
        "graphs echo busy",
        "ray echo busy",
        RAY,
        figure="mean",
    ),
    Row("that process's share of a core", "graphs echo busy", figure="neighbour", unit="%"),
    Row(
        "C++ chain of 4 that computes, 8 in flight",
        "graphs compute",
        "bare compute",
        "the computing alone",
    ),
    *(
        Row(
            f"Python {label}",
            f"python {workload}",
            f"ray {workload}",
            RAY,
            limit=times and 1 / times,
        )
        for label, workload, times in (
            ("echo", "echo", 50),
            ("chain of 4", "chain4", 10),
            ("chain of 8", "chain8", 10),
            ("fan-out to 4", "fan_out4", 10),
            ("chain of 4, 8 in flight", "chain4_pipelined", 30),
            ("echo of 1 MiB", "echo_1mib", 4),
            ("echo of 64 MiB", "echo_64mib", 1),
            ("ordinary call", "call", 100),
            ("ordinary call, 1,000 in flight", "many_calls", 100),
            ("ordinary call that echoes 1 MiB", "call_1mib", 30),
            ("ordinary call on another actor's ref", "chained_calls", 50),
            ("echo of a dataclass from the script", "dataclass", 50),
            ("1080p frame through three stages", "frames", 4),
            ("echo after 50 ms of silence", "echo_after_silence", None),
            ("echo beside a busy process", "echo busy", None),
        )
    ),
    Row(
        "Python echo of a published graph",
        "python published",
        "python chain3",
        "an owned chain of 3",
        limit=1.5,
    ),
    Row(
        "Python echo of a published graph, 6 MB",
        "python published_frame",
        "python echo_frame",
        "owned",
        limit=2.5,
    ),
    Row("Python echo", "python echo", "iceoryx2 echo", "iceoryx2, spinning"),
    Row("Python echo", "python echo", "dora echo", "dora"),
    Row("Python, a million short strings", *STRINGS, limit=1),
    Row("Python, a million short strings, memory", *STRINGS, limit=1, figure="mib", unit="MiB"),
    Row(
        "Python, nothing running to first result",
        "python start_up",
        "ray start_up",
        RAY,
        1 / 5,
        "ms",
        "ms",
    ),
    Row(
        "Python, memory of the daemon and one actor",
        "python start_up",
        "ray start_up",
        RAY,
        1 / 5,
        "mib",
        "MiB",
    ),
    Row("planning 100,000 tasks", "planning 100000", "planning 10000", "10,000 tasks", limit=15),
    Row(
        "planning 100,000 tasks, memory",
        "planning 100000",
        "planning 10000",
        "10,000 tasks",
        15,
        "mib",
        "MiB",
    ),
    Row("partitioning 1,000 tasks", "partitioner 1000", "fx_2.7 1000", "FX 2.7.1", limit=1 / 1000),
    Row("partitioning 1,000 tasks", "partitioner 1000", "fx 1000", "FX 2.13.0"),
    Row(
        "8 element-wise ops on 64 MiB", "graphs fused", "graphs unfused", "fusion off", limit=1 / 3
    ),
    Row("idle graph of 8 actors, share of a core", "graphs idle", limit=1, unit="%"),
    Row(
        "Python echo beside 400 idle graphs",
        "daemon echo_beside_400",
        "daemon echo_alone",
        "alone",
        1.2,
    ),
    Row("starting 250 actors", "daemon start", figure="ms", unit="ms"),
    Row(
        "starting 250 actors, another client's slowest compile",
        "daemon start_and_compile",
        limit=100,
        figure="slowest",
        unit="ms",
    ),
    Row("a worker's death reaches the client", "graphs worker_death", limit=20_000),
    Row(
        "the slowest refusal of a file past a limit",
        "refusals all",
        limit=1000,
        figure="ms",
        unit="ms",
    ),
    Row("the daemon's death reaches the client", "graphs daemon_death", limit=1e6),
    *(
        Row(
            f"{op} of {label}",
            f"group {op}_{size}",
            f"{peer} {op}_{size}",
            name,
            limit if op == "all_reduce" else None,
        )
        for op in ("all_reduce", "all_gather", "reduce_scatter")
        for label, size, limits in (
            ("8 B", 8, (1 / 50, None)),
            ("1 MiB", 1 << 20, (1, 1)),
            ("64 MiB", 64 << 20, (1, 1)),
        )
        for peer, name, limit in zip(("gloo", "mpi"), ("Gloo", "Open MPI"), limits, strict=True)
    ),
    Row(DDP_STEP, "torch step", "torch_gloo step", "Gloo", 1 / 2),
    Row(DDP_STEP, "torch step", "torch step_alone", "no communication"),
    Row("PyTorch: all_reduce of 8 B", "torch all_reduce_8", "torch_gloo all_reduce_8", "Gloo"),
    Row(
        "PyTorch: all_reduce of 8 B, beside a backend that does nothing",
        "torch beside_nothing",
        limit=5,
        figure="more",
        unit="µs more",
    ),
    Row(
        "PyTorch: all_reduce of 1 MiB",
        "torch all_reduce_1mib",
        "torch_gloo all_reduce_1mib",
        "Gloo",
        1 / 5,
    ),
    *(
        Row(
            f"PyTorch: parallelize of {label}",
            f"parallelize {model}",
            f"parallelize {model}",
            peer,
            limit if model == "minilm" else None,
            "ms",
            "ms",
            figure,
        )
        for label, model in (
            ("all-MiniLM-L6-v2", "minilm"),
            ("distilgpt2", "distilgpt2"),
            ("SmolLM2-135M", "smollm2"),
        )
        for peer, figure, limit in (("one thread", "one", 1 / 1.5), ("two threads", "two", 1))
    ),
    # The first two limits are 85% of 4,000 a second, and 90% of 320.
    Row(
        "serving: 32 callers, batches of 16 in 4 ms, each request",
        "serving batched_callers",
        limit=294,
        figure="each",
    ),
    Row(BATCHED_TRITONCLIENT, "inference batched", "triton batched", "Triton", 1 / 2, "each"),
    Row(BATCHED_TRITONCLIENT, "inference batched", "idle_server batched", IDLE, 1 / 0.8, "each"),
    Row("tritonclient: echo", "inference echo", "triton echo", "Triton", 1 / 5),
    Row("tritonclient: echo", "inference echo", "idle_server echo", IDLE),
    Row(
        "serving: 32 at once await 100 ms, each request",
        "serving awaiting",
        limit=3472,
        figure="each",
    ),
    Row("serving: each item of a stream", "python stream", "python echo", "our echo", limit=3),
    Row(
        "serving: each item of a stream",
        "python stream",
        "ray stream",
        "Ray's generators",
        limit=1 / 30,
    ),
    Row(
        "serving: distilgpt2, 16 streams, each token",
        "gpt2 16",
        "gpt2 1",
        "without batches",
        1 / 4,
        "ms",
        "ms",
    ),
    Row(
        "serving: skipping 100 ms, behind four that do not",
        "serving skip_behind",
        "serving skip_alone",
        "alone",
        1.2,
        "ms",
        "ms",
    ),
    Row(
        "serving: four replicas, each request",
        "serving four_replicas",
        "serving one_replica",
        "one replica",
        1 / 3.6,
        "each",
    ),
    Row(
        "serving: a camera, the age of 95% of results",
        "serving camera",
        limit=145,
        figure="ms",
        unit="ms",
    ),
    Row(
        "serving: a camera, its slow stage's idle time",
        "serving camera",
        limit=3,
        figure="idle",
        unit="%",
    ),
    Row(
        "serving: a camera, its fast branch's late frames",
        "serving camera",
        limit=0,
        figure="late",
        unit="of 150",
    ),
    Row("two nodes: C++ echo", "nodes echo", "bare tcp", TCP, limit=2),
    Row("two nodes: C++ echo", "nodes echo", "bare tcp_spin", "the same, spinning"),
    Row("two nodes: C++ echo from the client", "nodes client_echo", "bare tcp", TCP, limit=2),
    Row("two nodes: C++ echo of 16 MiB", "nodes echo_16mib", "bare tcp_16mib", TCP, limit=1.25),
    Row("two nodes under TLS: C++ echo", "tls_nodes echo", "nodes echo", "without TLS"),
    Row(
        "two nodes under TLS: C++ echo of 16 MiB",
        "tls_nodes echo_16mib",
        "nodes echo_16mib",
        "without TLS",
    ),
    Row("two nodes: Python echo", "python_nodes far_echo", "ray far_echo", RAY),
    Row(
        "two nodes: Python echo of 16 MiB", "python_nodes far_echo_16mib", "ray far_echo_16mib", RAY
    ),
    Row(
        "two nodes: a killed daemon fails the graph",
        "nodes killed",
        limit=5000,
        figure="ms",
        unit="ms",
    ),
    Row(
        "two nodes: a frozen daemon fails the graph",
        "nodes frozen",
        limit=5000,
        figure="ms",
        unit="ms",
    ),
    Row(
        "16 nodes: starting 64 actors",
        "16_nodes set_up_on_16",
        "nodes set_up_on_1",
        "one node",
        figure="ms",
        unit="ms",
    ),
    Row("512 nodes: planning 4,096 actors", "planning 512_nodes", limit=1e6),
]
