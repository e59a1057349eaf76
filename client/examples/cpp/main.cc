// Plays the Episodes on standard input, one to a line, and prints the digest that each ends with.
//
//   stepwire solve dataops --seeds 0:100 | stepwire_example localhost:50051 unary|stream|play

#include <google/protobuf/util/json_util.h>
#include <grpcpp/grpcpp.h>

#include <iostream>
#include <stdexcept>

#include "play.h"

namespace example {
namespace {

struct Context : grpc::ClientContext {
  Context() {
    Authorize(*this);
    set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(300));
  }
};

void Check(const grpc::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.error_message());
}

std::string FirstLine(const std::string& text) { return text.substr(0, text.find('\n')); }

std::unique_ptr<Stub> Connect(const std::string& address) {
  grpc::ChannelArguments options;
  options.SetMaxReceiveMessageSize(32 << 20);
  options.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 15'000);
  options.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15'000);
  options.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  options.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  options.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1'000);
  return sw::EnvironmentService::NewStub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), options));
}

sw::StepResult Step(Stub& stub, const sw::StepRequest& step) {
  Context context;
  sw::StepResponse response;
  Check(stub.Step(&context, step, &response));
  return response.result();
}

sw::StepResult StreamStep(Stub& stub, const sw::StepRequest& step) {
  Context context;
  sw::StreamStepRequest request;
  *request.mutable_step() = step;
  const auto events = stub.StreamStep(&context, request);
  sw::StepResult result;
  for (sw::StreamStepResponse event; events->Read(&event);) {
    if (event.has_partial()) std::cout << "partial " << FirstLine(event.partial().text()) << "\n";
    if (event.has_result()) result = event.result();
  }
  Check(events->Finish());
  return result;
}

// One RPC for each call: the simplest client. Returns the episode's last digest.
std::string PlayOne(Stub& stub, const sw::Episode& script, bool stream) {
  sw::ResetRequest reset;
  reset.set_session_id(NewSessionId());
  *reset.mutable_episode() = script;
  reset.mutable_episode()->clear_actions();
  reset.mutable_episode()->clear_digest();
  Context opening;
  sw::ResetResponse opened;
  Check(stub.Reset(&opening, reset, &opened));

  std::string digest = opened.digest();
  sw::StepRequest step;
  step.set_session_id(reset.session_id());
  for (const sw::Action& action : script.actions()) {
    step.set_index(step.index() + 1);
    *step.mutable_action() = action;
    digest = (stream ? StreamStep(stub, step) : Step(stub, step)).digest();
  }

  sw::CloseSessionRequest close;
  close.set_session_id(reset.session_id());
  Context closing;
  sw::CloseSessionResponse closed;
  Check(stub.CloseSession(&closing, close, &closed));
  return digest;
}

void Run(const std::string& address, const std::string& mode) {
  std::vector<sw::Episode> scripts;
  for (std::string line; std::getline(std::cin, line);) {
    const auto parsed = google::protobuf::util::JsonStringToMessage(line, &scripts.emplace_back());
    if (!parsed.ok()) throw std::runtime_error("Not an Episode: " + parsed.ToString());
  }
  const auto stub = Connect(address);
  if (mode != "play") {
    for (const sw::Episode& script : scripts) {
      const std::string digest = PlayOne(*stub, script, mode == "stream");
      std::cout << "digest " << digest << "\n";
    }
    return;
  }
  std::vector<Rollout> rollouts(scripts.begin(), scripts.end());
  PlayAll(*stub, rollouts);
  for (const Rollout& rollout : rollouts) {
    const bool failed = !rollout.failure().empty();
    std::cout << (failed ? "failed " + rollout.failure() : "digest " + rollout.digest()) << "\n";
  }
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  const std::string mode = argc == 3 ? argv[2] : "";
  if (mode != "unary" && mode != "stream" && mode != "play") {
    std::cerr << "usage: stepwire_example HOST:PORT unary|stream|play < episodes.jsonl\n";
    return 2;
  }
  try {
    example::Run(argv[1], mode);
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
