// Many sessions over one Play stream, through cut connections and restarts of the server.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "stepwire/v1/environment.grpc.pb.h"

namespace example {

namespace sw = stepwire::v1;
using Stub = sw::EnvironmentService::Stub;

std::string NewSessionId();

// Adds the token in STEPWIRE_TOKEN, if there is one.
void Authorize(grpc::ClientContext& context);

// One episode. Its next call follows from the replies so far, so sending it again is safe.
class Rollout {
 public:
  explicit Rollout(sw::Episode script) : script_(std::move(script)) {}

  void WriteNextCall(sw::Call& call) const;

  // Takes in a reply, and returns how long to wait before the next call.
  std::chrono::milliseconds Accept(const sw::Reply& reply);

  bool closed() const { return phase_ == Phase::kClosed; }
  const std::string& digest() const { return digest_; }
  const std::string& failure() const { return failure_; }

 private:
  enum class Phase { kOpening, kPlaying, kClosed };

  sw::Episode script_;
  std::string session_id_ = NewSessionId();
  Phase phase_ = Phase::kOpening;
  unsigned attempt_ = 0;
  int taken_ = 0;
  std::string digest_;
  std::string failure_;
};

// Plays every rollout to its close. Throws if the server refuses the stream, or stays away.
// One thread both writes and reads, so give it fewer than the stream's window of 16,384.
void PlayAll(Stub& stub, std::vector<Rollout>& rollouts);

}  // namespace example
