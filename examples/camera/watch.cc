// Films a moving marker. A fast branch meters every frame, and a slow detector takes the latest.
//
//   watch LIBRARY [FRAMES_A_SECOND]
#include <daglane/client.h>

#include <iostream>
#include <thread>

#include "vision.h"

namespace {

using camera::kMarker;
using camera::kWidth;

constexpr int kFrames = 90;

// It stands in for a camera's driver.
daglane::Tensor Capture(int number) {
  daglane::Tensor frame = daglane::Tensor::Empty(daglane::DType::kUInt8, {camera::kHeight, kWidth});
  const std::span<uint8_t> pixels = frame.mutable_data<uint8_t>();
  std::ranges::fill(pixels, static_cast<uint8_t>(80 + number));
  const int corner = (4 * number * kWidth) + (6 * number);
  for (int i = 0; i < kMarker * kMarker; ++i)
    pixels[corner + (i / kMarker * kWidth) + (i % kMarker)] =
        camera::MarkerAt(i / kMarker, i % kMarker);
  return frame;
}

daglane::GraphBuilder Define(const std::string& library) {
  daglane::GraphBuilder builder;
  const daglane::Symbol frame = builder.Input("frame");
  builder.Output(builder.Actor("exposure", {.cpp = library + ":Exposure"}).Bind("Measure", frame));
  builder.Output(builder.Actor("detector", {.cpp = library + ":Detector"})
                     .Bind("Find", {.latest = true}, frame));
  return builder;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw std::invalid_argument("usage: watch LIBRARY [FRAMES_A_SECOND]");
  const std::chrono::duration<double> period(1.0 /
                                             std::max(argc == 3 ? std::stoi(argv[2]) : 30, 1));
  const daglane::Graph graph = daglane::Client::Start().Compile(Define(argv[1]));

  std::vector<daglane::Ref> refs;
  const auto start = std::chrono::steady_clock::now();
  for (int number = 0; number < kFrames; ++number) {
    std::this_thread::sleep_until(start + (number * period));
    const daglane::Tensor frame = Capture(number);
    // This comes at once, however far behind the detector is.
    if (refs.emplace_back(graph.Execute(frame)).Get("Measure").AsFloat() !=
        camera::Brightness(frame))
      throw std::logic_error("a brightness differs from that of one process");
  }

  int detected = 0;
  for (int number = 0; number < kFrames; ++number) {
    const daglane::Value corner = refs[number].Get("Find");
    if (corner.is_skipped()) continue;
    if (corner.AsInt() != camera::FindMarker(Capture(number)))
      throw std::logic_error("a position differs from that of one process");
    std::cout << "frame " << number << ": x " << corner.AsInt() % kWidth << ", y "
              << corner.AsInt() / kWidth << '\n';
    ++detected;
  }
  std::cout << "Metered " << kFrames << " frames, and searched " << detected
            << ". The results equal those of one process.\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
