"""Says where this release's frozen files are."""

from pathlib import Path

ROOT = Path(__file__).parent
HEADERS = ROOT / "include"
PROTOS = ROOT / "proto"
RECORDS = ROOT / "records"
GRAPHS = ROOT / "graphs"
CLUSTERS = ROOT / "clusters"
PROGRAMS = ROOT / "programs"
ACTOR_SOURCES = [ROOT / "cpp/actors.cc"]
CLIENT_SOURCES = sorted(ROOT.glob("cpp/*cases.cc"))
