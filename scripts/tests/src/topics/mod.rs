// SPDX-License-Identifier: GPL-2.0

//! The tests, one topic a file.

mod accelerator;
mod address_namespaces;
mod address_refusals;
mod address_removal;
mod address_resources;
mod addressing;
mod allocations;
mod batches;
mod byte_stream;
mod byte_stream_faults;
mod byte_stream_splice;
mod c_api;
mod c_samples;
mod calls;
mod capture_buffers;
mod capture_faults;
mod capture_property;
mod capture_runs;
mod close;
mod command_address_errors;
mod command_bench;
mod command_capture;
mod command_devices;
mod command_doctor;
mod command_errors;
mod command_exec;
mod command_exercise;
mod command_expose;
mod command_memory;
mod command_output;
mod command_packets;
mod command_peers;
mod command_perftest;
mod command_pingpong;
mod command_qp;
mod command_rping;
mod command_sessions;
mod command_silence;
mod command_stat;
mod command_transfer;
mod command_values;
mod crowds;
mod dial_errors;
mod dialing;
mod disk;
mod disk_faults;
mod dmabuf;
mod dmabuf_users;
mod draining;
mod echo_sample;
mod faults;
mod fsync;
mod getting_started;
mod given_back;
mod grant_disk;
mod growth;
mod innova;
mod io_grants;
mod io_uring;
mod io_uring_programs;
mod kernel_clients;
mod large_regions;
mod late_refusals;
mod leaks;
mod library;
mod limits;
mod listeners;
mod listing;
mod liveness;
mod lost_addresses;
mod messages;
mod namespaces;
mod operation_refusals;
mod operations;
mod order_of_calls;
mod other_stack;
mod overruns;
mod paced_wire;
mod packing;
mod page_store;
mod pinning;
mod poll;
mod port_events;
mod protection;
mod provider_regions;
mod provider_requests;
mod python_asyncio;
mod python_dmabuf;
mod python_sample;
mod raw_wire;
mod refusals;
mod regions;
mod removal;
mod reset;
mod resources;
mod scarce_memory;
mod service_class;
mod session_calls;
mod session_faults;
mod session_wire;
mod shared_buffers;
mod sharing;
mod shutdown;
mod simulated_failures;
mod simulated_sweeps;
mod simulated_traffic;
mod siw_listeners;
mod structures;
mod tokio_example;
mod torture;
mod tracing;
mod traffic;
mod tutorial;
mod two_guests;
mod unload;
mod unreliable;
mod violations;
mod waiting;
mod wire;
mod zero_copy;
mod zero_copy_users;

/// In the order of running: the simple before the slow, and unloading last.
pub const ALL: &[&[crate::runner::Test]] = &[
    listing::TESTS,
    structures::TESTS,
    refusals::TESTS,
    order_of_calls::TESTS,
    messages::TESTS,
    poll::TESTS,
    fsync::TESTS,
    waiting::TESTS,
    sharing::TESTS,
    addressing::TESTS,
    wire::TESTS,
    faults::TESTS,
    reset::TESTS,
    close::TESTS,
    namespaces::TESTS,
    resources::TESTS,
    traffic::TESTS,
    removal::TESTS,
    address_refusals::TESTS,
    dialing::TESTS,
    dial_errors::TESTS,
    listeners::TESTS,
    paced_wire::TESTS,
    shutdown::TESTS,
    raw_wire::TESTS,
    overruns::TESTS,
    draining::TESTS,
    violations::TESTS,
    session_wire::TESTS,
    liveness::TESTS,
    lost_addresses::TESTS,
    address_namespaces::TESTS,
    address_resources::TESTS,
    service_class::TESTS,
    scarce_memory::TESTS,
    crowds::TESTS,
    address_removal::TESTS,
    leaks::TESTS,
    late_refusals::TESTS,
    siw_listeners::TESTS,
    command_devices::TESTS,
    command_qp::TESTS,
    command_expose::TESTS,
    command_memory::TESTS,
    command_pingpong::TESTS,
    command_errors::TESTS,
    command_transfer::TESTS,
    command_output::TESTS,
    command_peers::TESTS,
    command_address_errors::TESTS,
    command_values::TESTS,
    command_stat::TESTS,
    command_doctor::TESTS,
    command_packets::TESTS,
    command_sessions::TESTS,
    command_silence::TESTS,
    tracing::TESTS,
    tokio_example::TESTS,
    c_samples::TESTS,
    python_sample::TESTS,
    python_asyncio::TESTS,
    getting_started::TESTS,
    echo_sample::TESTS,
    calls::TESTS,
    kernel_clients::TESTS,
    tutorial::TESTS,
    two_guests::TESTS,
    regions::TESTS,
    operation_refusals::TESTS,
    operations::TESTS,
    batches::TESTS,
    packing::TESTS,
    growth::TESTS,
    unreliable::TESTS,
    protection::TESTS,
    pinning::TESTS,
    given_back::TESTS,
    shared_buffers::TESTS,
    session_calls::TESTS,
    session_faults::TESTS,
    zero_copy::TESTS,
    zero_copy_users::TESTS,
    dmabuf::TESTS,
    dmabuf_users::TESTS,
    python_dmabuf::TESTS,
    large_regions::TESTS,
    byte_stream::TESTS,
    byte_stream_faults::TESTS,
    byte_stream_splice::TESTS,
    command_exec::TESTS,
    io_uring::TESTS,
    io_uring_programs::TESTS,
    io_grants::TESTS,
    grant_disk::TESTS,
    disk::TESTS,
    disk_faults::TESTS,
    c_api::TESTS,
    page_store::TESTS,
    accelerator::TESTS,
    command_rping::TESTS,
    command_capture::TESTS,
    capture_buffers::TESTS,
    capture_faults::TESTS,
    capture_runs::TESTS,
    capture_property::TESTS,
    command_bench::TESTS,
    command_perftest::TESTS,
    library::TESTS,
    limits::TESTS,
    torture::TESTS,
    allocations::TESTS,
    innova::TESTS,
    simulated_traffic::TESTS,
    simulated_failures::TESTS,
    provider_requests::TESTS,
    provider_regions::TESTS,
    port_events::TESTS,
    command_exercise::TESTS,
    simulated_sweeps::TESTS,
    other_stack::TESTS,
    unload::TESTS,
];
