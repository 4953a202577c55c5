#include "daemon/cluster/peer_upload.h"

namespace daglane::daemon {

Async<absl::StatusOr<std::string>> PeerUpload::Send(const client::Connection& peer,
                                                    const ThreadPool& pool) {
  client::FileUpload& upload = state_->upload;
  CO_RETURN_IF_ERROR(co_await pool.Run([state = state_] { return state->upload.MakeManifest(); }));
  if (upload.empty()) co_return "";
  call_.emplace(peer, rpc::kSendFiles);
  call_->writer()->Write(upload.manifest());
  CO_ASSIGN_OR_RETURN(const v1::SendFilesResponse wanted, co_await call_->Read());
  CO_RETURN_IF_ERROR(upload.Select(wanted));

  // Each chunk is read while the one before it is on its way.
  std::optional<Future<bool>> written;
  while (upload.has_more_chunks() && !call_->has_ended()) {
    CO_ASSIGN_OR_RETURN(const v1::SendFilesRequest chunk,
                        co_await pool.Run([state = state_] { return state->upload.NextChunk(); }));
    if (written) co_await written->Wait();
    call_->writer()->Write(chunk, [set = written.emplace().Setter()] { set(true); });
  }
  CO_ASSIGN_OR_RETURN(const v1::SendFilesResponse stored, co_await call_->Read());
  auto relocate = [state = state_, root = stored.root()] {
    state->upload.Relocate(root);
    return root;
  };
  co_return co_await pool.Run(std::move(relocate));
}

}  // namespace daglane::daemon
