//! Generates the messages and the service from the contract.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../../../proto/lookalike");
    tonic_prost_build::configure()
        .build_client(false)
        // A thumbnail is then a view of the receive buffer, and not a copy.
        .bytes(".")
        .compile_protos(
            &["../../../proto/lookalike/v1/lookalike.proto"],
            &["../../../proto"],
        )
}
