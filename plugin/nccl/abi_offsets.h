// Holds abi.h to the offsets in NCCL's released binaries, counted from the start of a descriptor.
#pragma once

#include "plugin/nccl/abi.h"

namespace ringside::nccl {

static_assert(sizeof(Plugin<1>) == 48 && offsetof(Plugin<7>, finalize) == 40);
static_assert(sizeof(Header<4>) == kBodyOffset && sizeof(Header<5>) == kBodyOffset);
static_assert(offsetof(Header<1>, parent) == 8 && offsetof(Header<7>, rank) == 16);
static_assert(offsetof(OpProgress, steps) == 8);
static_assert(sizeof(NetIb) == 40 && offsetof(NetIb, device) == 8 && offsetof(NetIb, queue_pair) == 28);
static_assert(sizeof(NetSocket) == 24 && offsetof(NetSocket, fd) == 8 && offsetof(NetSocket, length) == 16);

#define AT(Body, field) (kBodyOffset + offsetof(Body, field))
static_assert(AT(CollV1, comm_hash) == 32 && AT(CollV1, seq) == 40 && AT(CollV1, function) == 48);
static_assert(AT(CollV1, count) == 72 && AT(CollV1, root) == 80 && AT(CollV1, datatype) == 84);
static_assert(AT(CollV1, channels) == 104 && AT(CollV1, algorithm) == 106 && AT(CollV1, protocol) == 107);
static_assert(AT(CollV1, is_nvls) == 112);
static_assert(AT(CollV2, comm_hash) == 32 && AT(CollV2, seq) == 40 && AT(CollV2, function) == 48);
static_assert(AT(CollV2, count) == 72 && AT(CollV2, root) == 80 && AT(CollV2, datatype) == 88);
static_assert(AT(CollV2, channels) == 104 && AT(CollV2, algorithm) == 112 && AT(CollV2, protocol) == 120);
static_assert(AT(CollV3, comm_hash) == 32 && AT(CollV3, seq) == 40 && AT(CollV3, function) == 48);
static_assert(AT(CollV3, count) == 72 && AT(CollV3, root) == 80 && AT(CollV3, datatype) == 88);
static_assert(AT(CollV3, channels) == 96 && AT(CollV3, algorithm) == 104 && AT(CollV3, protocol) == 112);
static_assert(AT(CollV4, seq) == 24 && AT(CollV4, function) == 32 && AT(CollV4, count) == 56);
static_assert(AT(CollV4, root) == 64 && AT(CollV4, datatype) == 72 && AT(CollV4, channels) == 80);
static_assert(AT(CollV4, algorithm) == 88 && AT(CollV4, protocol) == 96 && AT(CollV4, group) == 104);
static_assert(AT(CollV4, kernel_variant) == 112 && AT(CollV4, symmetric) == 120 &&
              AT(CollV4, user_tag) == 128);
static_assert(AT(P2pV1, comm_hash) == 32 && AT(P2pV1, function) == 40 && AT(P2pV1, datatype) == 56);
static_assert(AT(P2pV1, count) == 64 && AT(P2pV1, peer) == 72);
static_assert(AT(P2pV2, comm_hash) == 32 && AT(P2pV2, function) == 40 && AT(P2pV2, datatype) == 56);
static_assert(AT(P2pV2, count) == 64 && AT(P2pV2, peer) == 72);
static_assert(AT(P2pV4, function) == 24 && AT(P2pV4, datatype) == 40 && AT(P2pV4, count) == 48);
static_assert(AT(P2pV4, peer) == 56 && AT(P2pV4, channels) == 60 && AT(P2pV4, group) == 64);
static_assert(AT(P2pV4, user_tag) == 72);
static_assert(AT(ProxyOp, pid) == 24 && AT(ProxyOp, channel) == 28 && AT(ProxyOp, peer) == 32);
static_assert(AT(ProxyOp, steps) == 36 && AT(ProxyOp, is_send) == 44);
static_assert(AT(ProxyStep, step) == 24);
static_assert(AT(KernelCh, channel) == 24 && AT(KernelCh, stamp) == 32);
static_assert(AT(NetPlugin, id) == 24 && AT(NetPlugin, data) == 32);
static_assert(AT(GroupApi, captured) == 24 && AT(GroupApi, depth) == 28);
static_assert(AT(CollApi, function) == 24 && AT(CollApi, count) == 32 && AT(CollApi, datatype) == 40);
static_assert(AT(CollApi, root) == 48 && AT(CollApi, captured) == 64);
static_assert(AT(P2pApi, function) == 24 && AT(P2pApi, count) == 32 && AT(P2pApi, datatype) == 40);
static_assert(AT(P2pApi, captured) == 56);
static_assert(AT(CeColl, seq) == 24 && AT(CeColl, function) == 32 && AT(CeColl, count) == 56);
static_assert(AT(CeColl, root) == 64 && AT(CeColl, datatype) == 72 && AT(CeColl, sync_strategy) == 80);
static_assert(AT(CeColl, stream) == 104 && AT(CeColl, user_tag) == 112);
static_assert(AT(CeSync, is_complete) == 24 && AT(CeSync, ranks) == 28);
static_assert(AT(CeBatch, operations) == 24 && AT(CeBatch, bytes) == 32 && AT(CeBatch, intra_sync) == 40);
static_assert(AT(KernelPhase, channel) == 24 && AT(KernelPhase, phase) == 25 && AT(KernelPhase, name) == 32);
static_assert(AT(KernelPhase, stamp) == 40);
#undef AT

}  // namespace ringside::nccl
