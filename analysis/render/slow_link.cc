#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

std::string neither_was_late_text(const SlowLink& link) {
  if (!link.are_ends_paired)
    return fmt::format("In {} both ends wait long on the wire, so neither rank was late.",
                       count_of(link.messages, "sampled message"));
  return fmt::format("Its {} spent {} on the wire with both ends ready, so neither rank was late.",
                     count_of(link.messages, "message"), span_text(link.wire_ns));
}

std::string subject_text(const Finding& finding, const SlowLink& link) {
  switch (link.scope) {
    case SlowLink::Scope::kHost: return fmt::format("the links of {} are", host_text(finding));
    case SlowLink::Scope::kNic: return fmt::format("the links of the NIC of {} are", rank_text(finding.rank));
    case SlowLink::Scope::kSwitch: return fmt::format("the links through switch {} are", link.shared_switch);
    case SlowLink::Scope::kLink: break;
  }
  return fmt::format("the link from {} to {} is", rank_text(link.sender), rank_text(link.receiver));
}

std::string_view scope_text(SlowLink::Scope scope) {
  return std::array{"link", "nic", "host", "switch"}[static_cast<std::size_t>(scope)];
}

}  // namespace

Wording wording_of(const Finding& finding, const SlowLink& link) {
  Wording wording;
  wording.summary = fmt::format("{} {} times slower than {} like on {}, which costs {}{}",
                                subject_text(finding, link), number_text(link.like_gbs / link.gbs),
                                link.pairs > 1 ? "their" : "its", list_of("channel", link.channels),
                                link.are_ends_paired ? "about " : "up to ", cost_text(finding));
  wording.evidence = {fmt::format("Channel {} of {} moves {} GB/s, against {} GB/s on {}.", link.channel,
                                  comm_text(finding.comm), number_text(link.gbs), number_text(link.like_gbs),
                                  count_of(link.like_links, "like link")),
                      neither_was_late_text(link)};
  if (link.pairs > 1)
    wording.evidence.push_back(fmt::format("That is the worst of {} pairs of ranks, from {} to {}.",
                                           link.pairs, rank_text(link.sender), rank_text(link.receiver)));
  add_episode(finding, "slow", wording);
  if (link.via)
    wording.evidence.push_back(
        fmt::format("It leaves the host by the NIC of {}, which sends for it (PXN).", rank_text(*link.via)));
  wording.check_next =
      "both NICs' link speed and error counters, their cables and switch ports, and what else uses that "
      "path.";
  if (link.pairs > 1)
    wording.check_next =
        "the NICs there: their link speed, error counters, PCIe links, cables and switch ports.";
  if (link.scope == SlowLink::Scope::kSwitch)
    wording.check_next =
        "that switch and the cables between switches: their rates, error counters and congestion.";
  wording.fields = {{"scope", scope_text(link.scope)},
                    {"switch", text_or_null(link.shared_switch)},
                    {"sender", link.sender.number},
                    {"sender_host", link.sender.host},
                    {"peer", link.receiver.number},
                    {"peer_host", link.receiver.host},
                    {"via", link.via.value_or(link.sender).number},
                    {"channel", link.channel},
                    {"channels", link.channels},
                    {"gbs", link.gbs},
                    {"like_gbs", link.like_gbs},
                    {"episode_cost_share", finding.cost.episode_share}};
  return wording;
}

}  // namespace ringside::analysis
