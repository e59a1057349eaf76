#include "play.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <random>
#include <stdexcept>
#include <thread>

namespace example {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kRetryFor = 60s;

std::random_device entropy;

// Waits with jitter, unless nothing has gone forward for too long.
void Pause(std::chrono::milliseconds least, Clock::time_point progressed_at,
           const std::string& cause) {
  if (Clock::now() - progressed_at > kRetryFor) throw std::runtime_error("Gave up. " + cause);
  std::this_thread::sleep_for(least * std::uniform_real_distribution(1.0, 2.0)(entropy));
}

// Plays on one stream, until every rollout is closed or the stream ends.
grpc::Status PlayOnOneStream(Stub& stub, std::vector<Rollout>& rollouts,
                             Clock::time_point& progressed_at) {
  sw::PlayRequest request;
  int unanswered = 0;
  // A rollout has one call out at a time, so its place in the list serves as the call's tag.
  const auto add_next_call = [&](size_t tag) {
    if (rollouts[tag].closed()) return;
    sw::Call& call = *request.add_calls();
    call.set_tag(tag);
    rollouts[tag].WriteNextCall(call);
    ++unanswered;
  };
  for (size_t tag = 0; tag < rollouts.size(); ++tag) add_next_call(tag);

  grpc::ClientContext context;
  Authorize(context);
  const auto stream = stub.Play(&context);
  sw::PlayResponse response;
  while (unanswered > 0) {
    if (request.calls_size() > 0 && !stream->Write(request)) break;
    if (!stream->Read(&response)) break;
    request.Clear();
    auto longest_wait = 0ms;
    for (const sw::Reply& reply : response.replies()) {
      const auto wait = rollouts.at(reply.tag()).Accept(reply);
      if (wait == 0ms) progressed_at = Clock::now();
      longest_wait = std::max(longest_wait, wait);
      --unanswered;
      add_next_call(reply.tag());
    }
    if (longest_wait > 0ms) Pause(longest_wait, progressed_at, "The server stays busy.");
  }
  stream->WritesDone();
  while (stream->Read(&response)) {
    // The status comes only after every message. These calls are sent again on the next stream.
  }
  return stream->Finish();
}

}  // namespace

std::string NewSessionId() {
  std::string id(32, '0');
  for (char& digit : id) digit = "0123456789abcdef"[entropy() % 16];
  return id;
}

void Authorize(grpc::ClientContext& context) {
  if (const char* token = std::getenv("STEPWIRE_TOKEN")) {
    context.AddMetadata("authorization", std::string("Bearer ") + token);
  }
}

void Rollout::WriteNextCall(sw::Call& call) const {
  if (phase_ == Phase::kOpening) {
    sw::ResetRequest& reset = *call.mutable_reset();
    reset.set_session_id(session_id_);
    reset.set_attempt(attempt_);
    sw::Episode& episode = *reset.mutable_episode() = script_;
    episode.mutable_actions()->DeleteSubrange(taken_, script_.actions_size() - taken_);
    episode.set_digest(digest_);
  } else if (!failure_.empty() || taken_ == script_.actions_size()) {
    call.mutable_close()->set_session_id(session_id_);
    call.mutable_close()->set_attempt(attempt_);
  } else {
    sw::StepRequest& step = *call.mutable_step();
    step.set_session_id(session_id_);
    step.set_attempt(attempt_);
    step.set_index(taken_ + 1);
    // A trainer would ask its model for the action here, once, and keep it until it has a result.
    *step.mutable_action() = script_.actions(taken_);
  }
}

std::chrono::milliseconds Rollout::Accept(const sw::Reply& reply) {
  if (reply.has_reset()) {
    phase_ = Phase::kPlaying;
    digest_ = reply.reset().digest();
  } else if (reply.has_step()) {
    ++taken_;
    digest_ = reply.step().result().digest();
  } else if (reply.has_close()) {
    phase_ = Phase::kClosed;
  } else if (reply.error().retry_after_ms() > 0) {
    return std::chrono::milliseconds(reply.error().retry_after_ms());
  } else if (reply.error().reason() == sw::ERROR_REASON_UNKNOWN_SESSION) {
    phase_ = Phase::kOpening;
    ++attempt_;
  } else if (failure_.empty()) {
    // An error is never a reward: this rollout is dropped, and the others go on.
    phase_ = Phase::kPlaying;
    failure_ = reply.has_error() ? reply.error().message() : "The reply is of an unknown kind.";
  } else {
    phase_ = Phase::kClosed;
  }
  return 0ms;
}

void PlayAll(Stub& stub, std::vector<Rollout>& rollouts) {
  auto progressed_at = Clock::now();
  while (!std::all_of(rollouts.begin(), rollouts.end(), std::mem_fn(&Rollout::closed))) {
    const grpc::Status status = PlayOnOneStream(stub, rollouts, progressed_at);
    if (status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::CANCELLED) {
      Pause(100ms, progressed_at, status.error_message());
    } else if (!status.ok()) {
      throw std::runtime_error(status.error_message());
    }
  }
}

}  // namespace example
