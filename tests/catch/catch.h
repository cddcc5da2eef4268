// Catch2, version 2 or 3.
#pragma once

#include "config.h"

#ifdef HAVE_CATCH2_V3
#include <catch2/catch_all.hpp>
using Catch::Approx;
#else
#include <catch2/catch.hpp>
#endif
