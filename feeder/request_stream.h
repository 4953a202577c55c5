// A reader's hold on one request, whose steps it takes in turn. A graph that does not stream gives
// one.
#pragma once

#include <memory>
#include <vector>

#include "feeder/feeder.h"

namespace daglane::client {

// One thread at a time may use it. Destroying it ends the request.
class RequestStream {
 public:
  // It never waits, and has read the inputs when it returns. If the graph has no room, the request
  // is submitted as the stream is read.
  RequestStream(std::shared_ptr<Feeder> feeder, std::span<Value> inputs, Deadline expiry);
  RequestStream(const RequestStream&) = delete;
  RequestStream& operator=(const RequestStream&) = delete;
  ~RequestStream() { Close(); }

  const Feeder& feeder() const { return *feeder_; }
  // The error for which the request could not be submitted, or null.
  const Value& refusal() const { return refusal_; }

  // A caller that waits in its own way must call Wait again by then.
  Deadline due() const { return execution_ || has_ended_ ? kNever : expiry_; }

  // Whether Next can be called by the deadline.
  bool Wait(Deadline deadline);
  // Requires Wait. Gives the next step's outputs, or one error, or nothing if the stream has ended.
  // Lists are still packed.
  std::vector<Value> Next();

  // Ends the request, and the stream with it. It does not wait.
  void Close();

 private:
  // Whether the request has been submitted or refused by the deadline.
  bool Submit(std::span<Value> inputs, Deadline deadline);
  void NoteRead(const Value& item);

  const std::shared_ptr<Feeder> feeder_;
  const Deadline expiry_;
  // These are kept until it is submitted.
  std::vector<Value> inputs_;
  Value refusal_;
  ExecutionRef execution_;
  bool has_ended_ = false;
  // What has been read since the last grant.
  uint32_t items_read_ = 0;
  uint64_t bytes_read_ = 0;
};

}  // namespace daglane::client
