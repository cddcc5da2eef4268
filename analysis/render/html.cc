#include "analysis/render/render.h"

namespace ringside::analysis {
namespace {

constexpr std::string_view kPage =
#include "analysis/render/page.inc"
    ;
constexpr std::string_view kReportPlace = R"({"report": "goes here"})";

}  // namespace

std::string report_html(const Report& report) {
  std::string data;
  // So that no text from a trace can end the script element.
  for (const char byte : report_json(report)) data += byte == '<' ? "\\u003c" : std::string(1, byte);
  return std::string(kPage).replace(kPage.find(kReportPlace), kReportPlace.size(), data);
}

}  // namespace ringside::analysis
