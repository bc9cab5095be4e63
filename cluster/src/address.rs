//! Where the servers listen, and where the scheduler is found.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use crosslane::{Failure, Result};

#[derive(clap::Args)]
pub(crate) struct Bind {
    /// Listen here. Whoever can reach this address can read and write your files, since there is no authentication
    #[arg(long = "bind", value_name = "HOST", default_value = "127.0.0.1")]
    host: String,
}

#[derive(clap::Args)]
pub(crate) struct Scheduler {
    /// Where the scheduler listens
    #[arg(long = "scheduler", value_name = "HOST:PORT")]
    given: String,
}

impl Bind {
    pub(crate) fn with_port(&self, port: u16) -> Result<SocketAddr> {
        let refuse = |cause: &dyn std::fmt::Display| Failure::BadInput(format!("--bind {}: {cause}", self.host));
        let addresses = (&*self.host, port).to_socket_addrs().map_err(|error| refuse(&error))?;
        addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| refuse(&"it has no address"))
    }
}

impl Scheduler {
    /// The first of its addresses at which something listens.
    pub(crate) fn reach(&self) -> Result<SocketAddr> {
        const PATIENCE: Duration = Duration::from_secs(3);
        let given = &self.given;
        let addresses =
            given.to_socket_addrs().map_err(|error| Failure::BadInput(format!("--scheduler {given}: {error}")))?;
        let mut cause = "it has no address".to_owned();
        for address in addresses {
            match TcpStream::connect_timeout(&address, PATIENCE) {
                Ok(_) => return Ok(address),
                Err(error) => cause = error.to_string(),
            }
        }
        Err(Failure::Failed(format!("cannot reach the scheduler at {given}: {cause}")))
    }
}

/// The part of an address before its port, which for IPv6 is in brackets.
pub(crate) fn host_of(address: SocketAddr) -> String {
    if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() }
}

/// What other machines call a server that listens here.
pub(crate) fn public_host_of(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        gethostname::gethostname().to_string_lossy().into_owned()
    } else {
        host_of(address)
    }
}

pub(crate) fn cannot_listen(address: SocketAddr) -> impl Fn(std::io::Error) -> Failure {
    move |error| Failure::Failed(format!("cannot listen on {address}: {error}"))
}
