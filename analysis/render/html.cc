#include "analysis/render/fleet.h"
#include "analysis/render/render.h"

namespace ringside::analysis {
namespace {

constexpr std::string_view kPage =
#include "analysis/render/page.inc"
    ;
constexpr std::string_view kFleetPage =
#include "analysis/render/fleet.inc"
    ;
constexpr std::string_view kReportPlace = R"({"report": "goes here"})";

std::string page_with(std::string_view page, const std::string& json) {
  std::string data;
  // So that no user's text can end the script element.
  for (const char byte : json) data += byte == '<' ? "\\u003c" : std::string(1, byte);
  return std::string(page).replace(page.find(kReportPlace), kReportPlace.size(), data);
}

}  // namespace

std::string report_html(const Report& report) { return page_with(kPage, report_json(report)); }

std::string fleet_html(const FleetReport& report) { return page_with(kFleetPage, fleet_json(report)); }

}  // namespace ringside::analysis
