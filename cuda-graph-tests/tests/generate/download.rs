//! Downloading, from a stand-in for the hub on the loopback interface.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use anyhow::Result;
use cuda_graph_tests::cases;
use tempfile::TempDir;

use crate::errors::assert_fails;
use crate::example::hub;

const WHOLE: &str = "200 OK\r\nContent-Length: 5\r\n\r\nwhole";
const CUT_OFF: &str = "200 OK\r\nContent-Length: 5\r\n\r\nwh";
const MISSING: &str = "404 Not Found\r\nContent-Length: 0\r\n\r\n";

/// Gives these answers to one request each, and returns the endpoint.
fn serve(answers: &'static [&str]) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = format!("http://{}/", listener.local_addr()?);
    thread::spawn(move || -> io::Result<()> {
        for answer in answers {
            let (mut client, _) = listener.accept()?;
            let mut request = BufReader::new(&client).lines().map_while(Result::ok);
            request.find(String::is_empty);
            write!(client, "HTTP/1.1 {answer}")?;
        }
        Ok(())
    });
    Ok(endpoint)
}

fn a_failed_download_leaves_no_file_and_the_next_fetches_only_the_rest() -> Result<()> {
    let endpoint = serve(&[MISSING, WHOLE, WHOLE, CUT_OFF, WHOLE])?;
    let folder = TempDir::new()?;
    let fetch = || hub::fetch(&endpoint, folder.path(), &mut io::sink());
    let files = || fs::read_dir(&folder).map(Iterator::count);

    assert_fails(fetch(), "404");
    assert_eq!(files()?, 0);
    assert_fails(fetch(), "resolve/main/model.safetensors");
    assert_eq!(files()?, 2);
    fetch()?;
    assert_eq!(fs::read(folder.path().join("model.safetensors"))?, b"whole");
    Ok(())
}

fn has_curl() -> bool {
    Command::new("curl").arg("--version").output().is_ok()
}

cases![a_failed_download_leaves_no_file_and_the_next_fetches_only_the_rest: When("curl", has_curl)];
