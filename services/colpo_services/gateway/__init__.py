"""The service that speaks HL7, FHIR and files with the lab's systems."""
