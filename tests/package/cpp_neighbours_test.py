"""C++ clients and actors that also link the system's gRPC, Protobuf or OpenCV."""

from pathlib import Path

import pytest

from tests.package.outside import BUILDING
from tests.support.programs import BUILT, run

# For each library: its flags, and a function that reaches its own Protobuf or gRPC.
LIBRARIES = {
    "protobuf": (
        "$(/usr/bin/pkg-config --cflags --libs protobuf)",
        """
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/text_format.h>
bool Use() {
  google::protobuf::Value value;
  google::protobuf::TextFormat::ParseFromString("number_value: 2", &value);
  return value.ShortDebugString() == "number_value: 2";
}
""",
    ),
    "grpc": (
        "$(/usr/bin/pkg-config --cflags --libs grpc++)",
        """
#include <grpcpp/grpcpp.h>
bool Use() {
  auto channel = grpc::CreateChannel("unix:nothing", grpc::InsecureChannelCredentials());
  const auto deadline = std::chrono::system_clock::now() + std::chrono::milliseconds(20);
  return !channel->WaitForConnected(deadline);
}
""",
    ),
    "opencv": (
        "-I/usr/include/opencv4 -lopencv_dnn -lopencv_core",
        """
#include <opencv2/dnn.hpp>
bool Use() {
  const std::string net = R"(input: "x" layer { name: "y" type: "ReLU" bottom: "x" top: "y" })";
  return cv::dnn::readNetFromCaffe(net.data(), net.size()).getLayerNames()[0] == "y";
}
""",
    ),
}

ACTOR = """
#include <daglane/actor.h>
bool Use();
[[gnu::noinline]] void FailDeepDown() { throw std::out_of_range("no such thing"); }
struct Actor {
  bool Run(bool fail) {
    if (fail) FailDeepDown();
    return Use();
  }
};
DAGLANE_ACTOR(Actor, Run);
"""
CLIENT = """
#include <daglane/client.h>
#include <iostream>
bool Use();
int main() {
  std::cout << Use();
  daglane::GraphBuilder builder;
  builder.Output(builder.Actor("a", {.cpp = "libactor.so:Actor"}).Bind("Run", builder.Input("x")));
  const daglane::Graph graph = daglane::Client::Start().Compile(builder);
  std::cout << graph.Execute(false).Get().AsBool() << Use() << '\\n';
  try {
    graph.Execute(true).Get();
  } catch (const daglane::Error& error) {
    std::cout << error.info().type << '\\n' << error.info().traceback;
  }
}
"""


class Project:
    """Builds with the system's compiler. Any warning from the linker is an error."""

    def __init__(self, objects, libraries):
        self.objects, self.daglane = objects, f"-L{libraries} -Wl,-rpath,{libraries} -ldaglane"

    def link(self, output, *words, driver="g++"):
        command = [f"/usr/bin/{driver} -Wl,--fatal-warnings,--no-as-needed -o", output, *words]
        assert run("sh", "-c", " ".join(map(str, command)), patience=BUILDING).stderr == ""

    def link_actor(self, *words, **options):
        self.link("libactor.so", "-shared", self.objects / "actor.o", *words, **options)

    def link_client(self, *words):
        self.link("main", self.objects / "main.o", *words)

    def check(self):
        uses, kind, *frames = run("./main").stdout.splitlines()
        assert (uses, kind) == ("111", "std::out_of_range")
        assert "FailDeepDown in libactor.so" in frames[0]


def compile_in(folder, name, source, flags=""):
    (folder / f"{name}.cc").write_text(source)
    command = f"/usr/bin/g++ -std=c++20 -fPIC -c {name}.cc {flags}"
    run("sh", "-c", command, cwd=folder, patience=BUILDING)
    return folder / f"{name}.o"


@pytest.fixture(scope="module")
def objects(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    for name, source in {"actor": ACTOR, "main": CLIENT}.items():
        compile_in(folder, name, source, f"-I{prefix}/include")
    for name, (flags, source) in LIBRARIES.items():
        compile_in(folder, name, source, flags)
    compile_in(folder, "nothing", "bool Use() { return true; }")
    return folder


@pytest.fixture(params=["archive", "checkout"])
def project(request, objects, prefix, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    return Project(objects, (prefix if request.param == "archive" else BUILT) / "lib")


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_client_and_its_actor_link_it_in_either_order(project, library):
    use, flags = project.objects / f"{library}.o", LIBRARIES[library][0]
    project.link_actor(use, flags)
    for order in ([project.daglane, flags], [flags, project.daglane]):
        project.link_client(use, *order)
        project.check()


OWN_STUBS = """
#include <grpcpp/grpcpp.h>
#include "daglane/v1/service.grpc.pb.h"
bool Use() {
  auto channel = grpc::CreateChannel(std::getenv("ADDRESS"), grpc::InsecureChannelCredentials());
  grpc::ClientContext context;
  daglane::v1::GetClusterResponse response;
  return daglane::v1::Daglane::NewStub(channel)->GetCluster(&context, {}, &response).ok() &&
         response.cluster().nodes(0).name() == "n0" &&
         response.GetDescriptor()->name() == "GetClusterResponse";
}
"""


def test_they_can_have_their_own_stubs_for_daglane(objects, prefix, start_cluster, monkeypatch):
    monkeypatch.setenv("PATH", f"{prefix}/bin:/usr/bin:/bin")
    monkeypatch.setenv("ADDRESS", start_cluster(1).socket(0))
    protos = prefix / "share/daglane/proto"
    plugin = "--plugin=protoc-gen-grpc=/usr/bin/grpc_cpp_plugin"
    run("protoc", f"-I{protos}", "--cpp_out=.", "--grpc_out=.", plugin, *protos.rglob("*.proto"))
    generated = [*Path("daglane/v1").glob("*.pb.cc")]
    parts = [compile_in(Path.cwd(), "use", OWN_STUBS, "-I.")]
    parts += [compile_in(Path.cwd(), each.stem, each.read_text(), "-I.") for each in generated]
    project, flags = (
        Project(objects, prefix / "lib"),
        "$(/usr/bin/pkg-config --libs grpc++ protobuf)",
    )
    project.link_actor(*parts, flags)
    project.link_client(*parts, project.daglane, flags)
    project.check()


def test_an_actor_can_be_a_client_too(project, prefix):
    source = """
#include <daglane/client.h>
bool Use() {
  daglane::GraphBuilder builder;
  builder.Output(builder.Op("add", builder.Input("x"), 1));
  const auto client = daglane::Client::Connect(std::getenv("DAGLANE_ADDRESS"));
  return client.Compile(builder).Execute(1).Get().AsInt() == 2;
}
"""
    project.link_actor(
        compile_in(Path.cwd(), "use", source, f"-I{prefix}/include"), project.daglane
    )
    project.link_client(project.objects / "nothing.o", project.daglane)
    project.check()


@pytest.mark.parametrize("how", ["gcc", "g++ -static-libstdc++"])
def test_an_actor_need_not_name_the_cpp_runtime(project, how):
    project.link_actor(project.objects / "nothing.o", driver=how)
    project.link_client(project.objects / "nothing.o", project.daglane)
    project.check()
