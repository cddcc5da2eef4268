#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

std::string neither_was_late_text(const SlowLink& link) {
  if (link.from_samples)
    return fmt::format("In {} both ends wait long on the wire, so neither rank was late.",
                       count_of(link.messages, "sampled message"));
  return fmt::format("Its {} spent {} on the wire with both ends ready, so neither rank was late.",
                     count_of(link.messages, "message"), span_text(link.wire_ns));
}

}  // namespace

Wording wording_of(const Finding& finding, const SlowLink& link) {
  Wording wording;
  wording.summary = fmt::format(
      "the link from {} to {} is {} times slower than its like on {}, which costs up to {} of the run",
      rank_text(finding.rank), rank_text(link.receiver), number_text(link.like_gbs / link.gbs),
      list_of("channel", link.channels), percent_text(finding.cost_share));
  wording.evidence = {fmt::format("Channel {} of {} moves {} GB/s, against {} GB/s on {}.", link.channel,
                                  comm_text(finding.comm), number_text(link.gbs), number_text(link.like_gbs),
                                  count_of(link.like_links, "like link")),
                      neither_was_late_text(link)};
  if (link.via)
    wording.evidence.push_back(
        fmt::format("It leaves the host by the NIC of {}, which sends for it (PXN).", rank_text(*link.via)));
  wording.check_next =
      "both NICs' link speed and error counters, their cables and switch ports, and what else uses that "
      "path.";
  wording.fields = {{"peer", link.receiver.number},
                    {"peer_host", link.receiver.host},
                    {"via", link.via.value_or(finding.rank).number},
                    {"channel", link.channel},
                    {"channels", link.channels},
                    {"gbs", link.gbs},
                    {"like_gbs", link.like_gbs}};
  return wording;
}

}  // namespace ringside::analysis
