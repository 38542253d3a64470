// Drive a lent mower with nothing but the Cap'n Proto library and the `.capnp` files.
//
//   make -C examples/cpp
//   fence lend mower --rule 'within(10)' | examples/cpp/build/client
//
// It takes keys for this machine only: the TLS of KJ 0.9 does not show a peer's key, to pin it.

#include <capnp/rpc-twoparty.h>
#include <kj/async-io.h>
#include <kj/encoding.h>

#include <iostream>
#include <string>

#include "mower.capnp.h"
#include "vat.capnp.h"

static void drive(const std::string& path, const std::string& token) {
  auto io = kj::setupAsyncIo();
  auto name = kj::str("unix:", kj::decodeUriComponent(kj::StringPtr(path.c_str())));
  auto address = io.provider->getNetwork().parseAddress(name).wait(io.waitScope);
  auto stream = address->connect().wait(io.waitScope);
  capnp::TwoPartyClient client(*stream);

  // Nothing is waited for until the end, so these five calls take one round trip.
  auto restore = client.bootstrap().castAs<Vat>().restoreRequest();
  restore.setToken(token.c_str());
  auto answer = restore.send().getCap().castAs<Mower>()
                    .startRequest().send().getMower()
                    .pushRequest().send().getMower()
                    .pushRequest().send().getMower()
                    .whereRequest().send()
                    .wait(io.waitScope);
  auto pose = answer.getPose();
  std::cout << "{\"x\":" << +pose.getX() << ",\"y\":" << +pose.getY() << "}\n";
}

int main() {
  const std::string scheme = "capnp://insecure@";
  std::string webkey;
  std::cin >> webkey;
  auto slash = webkey.rfind('/');
  if (webkey.rfind(scheme, 0) != 0 || slash < scheme.size()) {
    std::cerr << "give a key that starts with " << scheme << " on standard input\n";
    return 2;
  }
  try {
    drive(webkey.substr(scheme.size(), slash - scheme.size()), webkey.substr(slash + 1));
  } catch (const kj::Exception& error) {
    // A refusal or a failure is a JSON object, after the library's own words.
    std::string text = error.getDescription().cStr();
    if (auto brace = text.find('{'); brace != std::string::npos) {
      std::cout << text.substr(brace) << "\n";
    } else {
      std::cerr << text << "\n";
    }
    return 1;
  }
}
